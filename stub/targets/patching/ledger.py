"""The record of patches, which lives in the process so that it outlasts trapline.

docs/patching.md gives the format. Any change to it needs a new VERSION.
"""

import json
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from stub.targets import TargetError
from stub.targets.elf import Reader
from stub.targets.formats.maps import Region
from stub.targets.patching import Stopped
from stub.targets.spans import span

VERSION = 1
_NAME = b"trapline-patches"
_MAGIC = b"TRAPLINE"
_HEADER = struct.Struct("<8sII")
_SIZE = 1 << 20


class Redirection(NamedTuple):
    function: str
    library: str
    # The old function, and what its first bytes were and are.
    address: int
    original: bytes
    code: bytes
    # The new function, and then the parts that the compiler split off it.
    replacement: tuple[range, ...]
    # The page of a second jump, if the function had no room for a far one. Otherwise 0.
    trampoline: int

    @property
    def overwritten(self) -> range:
        return span(self.address, len(self.code))

    def is_in_place(self, read: Reader) -> bool:
        """Whether the jump is still there. The program may have unloaded or rewritten the code."""
        try:
            return read(self.address, len(self.code)) == self.code
        except TargetError:
            return False


class Ledger(NamedTuple):
    patches: tuple[Redirection, ...] = ()
    # The load bias of each library that has been loaded as a fix. They are never unloaded.
    libraries: tuple[int, ...] = ()


def read_ledger(regions: Sequence[Region], read: Reader) -> Ledger:
    address = _find(regions)
    if address is None:
        return Ledger()
    try:
        magic, version, length = _HEADER.unpack(read(address, _HEADER.size))
        if not any(magic):  # mapped, and never written
            return Ledger()
        if magic != _MAGIC or length > _SIZE:
            raise ValueError(magic)
        if version != VERSION:
            raise TargetError(
                f"the record of patches has format version {version}, "
                f"and this trapline knows only version {VERSION}"
            )
        body = json.loads(read(address + _HEADER.size, length))
        return Ledger(tuple(map(_decode, body["patches"])), tuple(map(int, body["libraries"])))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, struct.error):
        raise TargetError(f"the record of patches at {address:#x} is corrupt") from None


def write_ledger(stopped: Stopped, ledger: Ledger) -> None:
    patches = [_encode(patch) for patch in ledger.patches]
    body = json.dumps({"patches": patches, "libraries": ledger.libraries}).encode()
    if _HEADER.size + len(body) > _SIZE:
        raise TargetError(f"the record of patches would exceed its {_SIZE} bytes")
    address = _find(stopped.process.regions()) or stopped.map_named(_NAME, _SIZE)
    stopped.write_memory(address, _HEADER.pack(_MAGIC, VERSION, len(body)) + body)


def jumps_in_place(regions: Sequence[Region], read: Reader) -> list[range]:
    """The bytes that patches have overwritten, as far as the record can be understood."""
    try:
        patches = read_ledger(regions, read).patches
    except TargetError:
        return []
    return [patch.overwritten for patch in patches if patch.is_in_place(read)]


def _find(regions: Sequence[Region]) -> int | None:
    path = b"/memfd:%s (deleted)" % _NAME
    return next((region.start for region in regions if region.path == path), None)


def _encode(patch: Redirection) -> dict[str, object]:
    return patch._asdict() | {
        "original": patch.original.hex(),
        "code": patch.code.hex(),
        "replacement": [(part.start, part.stop) for part in patch.replacement],
    }


def _decode(fields: dict[str, Any]) -> Redirection:
    first, *others = (range(start, stop) for start, stop in fields["replacement"])
    return Redirection(
        str(fields["function"]),
        str(fields["library"]),
        int(fields["address"]),
        bytes.fromhex(fields["original"]),
        bytes.fromhex(fields["code"]),
        (first, *others),
        int(fields["trampoline"]),
    )
