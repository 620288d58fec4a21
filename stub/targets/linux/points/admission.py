"""Looks at a point that the client asks for: whether it can be served, and where it lies."""

from __future__ import annotations

from mmap import PROT_EXEC
from typing import TYPE_CHECKING

from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.api.requests import PointKind
from stub.targets.linux.points.layout import is_shared
from stub.targets.linux.points.records import Record
from stub.targets.loader.hooks import is_debugger_hook
from stub.targets.spans import holding

if TYPE_CHECKING:
    from stub.targets.linux.process import LinuxProcess

MAX_WATCH_LENGTH = 1 << 30
_GDB_VALUE_LIMIT = 1 << 16


def examine(process: LinuxProcess, record: Record) -> None:
    """Fill in the record, or raise TargetError."""
    kind, address, length = record.point
    if address + (length if kind.is_watch else 1) > process.arch.user_limit:
        raise TargetError(f"{address:#x} is not in the program's address space")
    if kind.is_watch:
        _examine_watch(process, record)
    else:
        _examine_breakpoint(process, record)


def _examine_breakpoint(process: LinuxProcess, record: Record) -> None:
    space, (kind, address, _) = process.space, record.point
    if kind is PointKind.BREAK and not space.memory.read(address, 1):
        raise TargetError(f"no readable memory at {address:#x}")
    if address % len(space.arch.trap):
        raise TargetError(f"no instruction can begin at {address:#x}")
    regions = space.regions_around_code(address)
    region = holding(regions, address)
    record.shared = region is not None and is_shared(region, regions)
    record.in_file = bool(region and region.path[:1] == b"/" and region.protection & PROT_EXEC)
    if record.is_new and kind is PointKind.BREAK:
        record.hook = is_debugger_hook(process, address, regions)


def _examine_watch(process: LinuxProcess, record: Record) -> None:
    _, address, length = record.point
    if not 0 < length <= MAX_WATCH_LENGTH:
        raise TargetError(f"a watchpoint must cover from 1 to {MAX_WATCH_LENGTH} bytes")
    if length > _GDB_VALUE_LIMIT and record.is_new:
        warn(
            f"watching {length} bytes at {address:#x}: above 64 KiB gdb ignores the stop"
            " unless you first say 'set max-value-size unlimited'"
        )
    record.value = bytearray(process.space.read(address, length))
