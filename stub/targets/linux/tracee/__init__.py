"""Traced threads and their memory, and the tracer, which alone reads their wait statuses."""

from stub.targets.linux.tracee.space import AddressSpace, Guard, Sight, follows_file, is_shared
from stub.targets.linux.tracee.state import BORN, SEIZED, Mode, Plan, State
from stub.targets.linux.tracee.syscall import NO_CALL, SPAWNS, Call, Reader
from stub.targets.linux.tracee.thread import Tracee
from stub.targets.linux.tracee.tracer import Tracer, wait_for_child

__all__ = [
    "BORN", "NO_CALL", "SEIZED", "SPAWNS", "AddressSpace", "Call", "Guard", "Mode", "Plan",
    "Reader", "Sight", "State", "Tracee", "Tracer", "follows_file", "is_shared", "wait_for_child",
]  # fmt: skip
