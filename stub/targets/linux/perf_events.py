"""`perf_event_open`, for counters and for hardware triggers."""

import struct

from stub.targets.linux import libc

HARDWARE, SOFTWARE, BREAKPOINT = 0, 1, 5
INHERIT, USER_MODE_ONLY, NOT_BY_FORKS = 1 << 1, 1 << 5 | 1 << 6, 1 << 35

_CLOSE_ON_EXEC = 8
# type, size, config, period, read format, flags, wake-up count, and a trigger's three fields
_ATTRIBUTES = struct.Struct("IIQQ8xQQIIQQ")


def open_event(
    tid: int,
    kind: int,
    flags: int,
    *,
    config: int = 0,
    read_format: int = 0,
    trigger: tuple[int, int, int] | None = None,
) -> int:
    """Return a descriptor. `trigger` is a kind, an address and a length; each hit is announced."""
    period = int(trigger is not None)
    attributes = _ATTRIBUTES.pack(
        kind, _ATTRIBUTES.size, config, period, read_format, flags, period, *(trigger or (0, 0, 0))
    )
    return libc.syscall("perf_event_open", attributes, tid, -1, -1, _CLOSE_ON_EXEC)
