"""The private symbols and the SDT probes of a process's files, read once for each build."""

import os
from contextlib import closing
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.elf.headers import read_header
from stub.targets.elf.sections import Sections
from stub.targets.loader.memory import Memory
from stub.targets.loader.symbols import Symbol

_MAX_CACHED_FILES = 64


class FileFacts(NamedTuple):
    """Addresses are the file's own: add the bias of its image."""

    symbols: dict[bytes, Symbol]
    # Each as `provider:name` and an address. A name can occur several times.
    probes: list[tuple[bytes, int]]


_known: dict[tuple[object, ...], FileFacts] = {}


def file_facts(memory: Memory, path: bytes, names: tuple[bytes, ...]) -> FileFacts:
    """Look up `names` and the probes in a file. The result is empty if it cannot be read."""
    try:
        with closing(memory.process.files.open(path, os.O_RDONLY)) as file:
            status = file.stat()
            key = (status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size, names)
            if key not in _known:
                if len(_known) == _MAX_CACHED_FILES:
                    _known.clear()
                sections = Sections(file.read, read_header(file.read))
                symbols = {name: Symbol(e.value, e.size) for name, e in sections.symbols(names)}
                _known[key] = FileFacts(symbols, list(sections.probes()))
            return _known[key]
    except (OSError, TargetError):
        return FileFacts({}, [])
