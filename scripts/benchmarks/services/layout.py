"""Find functions and data in a running service.

gdb is given addresses, because reading node's symbols in each round would take longer than the
round. The server gets the same packets either way.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..processes import Failed, output_of

LARGEST_HEAP = 256 << 20  # larger mappings are only reserved
POSITION_INDEPENDENT = 3  # ET_DYN


class Mapping(NamedTuple):
    start: int
    end: int
    rights: str
    name: str


def mappings(pid: int) -> Iterator[Mapping]:
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, rights, _, _, _, *name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        yield Mapping(start, end, rights, "".join(name))


@cache
def symbols_in(path: str) -> dict[str, int]:
    """Return what a file exports, or its whole symbol table if it is static."""
    listing = ["nm", "--defined-only", "--no-sort", "--quiet", "--without-symbol-versions", path]
    lines = (output_of([*listing, "--dynamic"]) or output_of(listing)).splitlines()
    entries = (line.split(maxsplit=2) for line in lines)
    return {name: int(value, 16) for value, kind, name in entries if kind in "TWBD"}


def is_relocated(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(17)[16] == POSITION_INDEPENDENT


def symbols(pid: int) -> dict[str, int]:
    """Return the address of each symbol. Of two with one name, the one not in libc counts."""
    mapped = list(mappings(pid))
    files = {each.name for each in mapped if "x" in each.rights and each.name.startswith("/")}
    found = {}
    for path in sorted(files, key=lambda path: ("/libc.so" not in path, path)):
        base = min(each.start for each in mapped if each.name == path) * is_relocated(path)
        found.update({name: base + value for name, value in symbols_in(path).items()})
    return found


def middle_of(pid: int, block: bytes) -> int:
    """Return an aligned address in the middle of a block of the process's heap."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, rights, name in mappings(pid):
            is_heap = name in ("", "[heap]") or name.startswith("[anon:")
            if rights == "rw-p" and is_heap and end - start <= LARGEST_HEAP:
                memory.seek(start)
                if (offset := memory.read(end - start).find(block)) >= 0:
                    return (start + offset + len(block) // 2) & -256
    raise Failed("the service does not hold the quiet block")
