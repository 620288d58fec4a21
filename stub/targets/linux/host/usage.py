"""Where a thread's time has gone.

The kernel measures time on a CPU and in the queue for one. What is left of the thread's life,
less our stops, it spent blocked. Samples of the call that it is in divide that into locks and
sleep. They are taken while the server has nothing else to do, and stop no thread.
"""

import fcntl
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from heapq import nsmallest

from stub.targets import TargetError
from stub.targets.api.activity import BlockedCall, Usage, call_in_registers
from stub.targets.linux.kernel import procfs
from stub.targets.linux.tracee import NO_CALL, State, Tracee

_TICK = 1 / os.sysconf("SC_CLK_TCK")
# With so few, a round delays the next stop by a fraction of a millisecond at most.
_SAMPLES_PER_ROUND = 16
_LOCK_CALLS = ("futex", "flock", "semop", "semtimedop")
_WAITING_FCNTLS = (fcntl.F_SETLKW, fcntl.F_OFD_SETLKW)
# The calls that go on as restart_syscall after a stop, by part of the kernel function they wait in.
_RESTARTED = ("futex", "nanosleep", "poll")


def blocked_call(tracee: Tracee, in_user_code: bool = False) -> BlockedCall | None:
    """`in_user_code` says that a stopped thread is known to be in no call."""
    if tracee.state in (State.SIGNAL_STOP, State.EVENT_STOP):
        get = tracee.registers.get
        call = None if in_user_code else call_in_registers(tracee.arch, get, tracee.read)
    else:
        seen = tracee.syscall.in_progress() if tracee.state.is_running else tracee.syscall.current
        has_ended = tracee.state is State.SYSCALL_EXIT and not tracee.will_restart_syscall()
        if seen is NO_CALL or has_ended:
            return None
        call = BlockedCall.numbered(tracee.arch, seen.number, seen.arguments)
    return _restarted(tracee, call) if call and call.name == "restart_syscall" else call


def _restarted(tracee: Tracee, call: BlockedCall) -> BlockedCall:
    """The arguments are still those of the original call."""
    if (earlier := tracee.clock.last_call) and earlier.arguments == call.arguments:
        return earlier
    with suppress(TargetError):
        function = procfs.read(tracee.tid, "wchan").decode()
        return call._replace(name=next((n for n in _RESTARTED if n in function), call.name))
    return call


def _waits_for_lock(call: BlockedCall) -> bool:
    if call.name.startswith("fcntl") and call.arguments:
        return call.arguments[1] in _WAITING_FCNTLS
    return call.name.startswith(_LOCK_CALLS)


def sample_some(tracees: Iterable[Tracee]) -> None:
    for tracee in nsmallest(_SAMPLES_PER_ROUND, tracees, key=lambda each: each.clock.sampled_at):
        _sample(tracee, blocked_call(tracee))


def _sample(tracee: Tracee, call: BlockedCall | None) -> None:
    on_lock = call is not None and _waits_for_lock(call)
    tracee.clock.add_sample(tracee.state.is_running, call, on_lock)


def usage(tracee: Tracee, call: BlockedCall | None, attached: bool) -> Usage:
    _sample(tracee, call)
    clock, fields = tracee.clock, procfs.stat_fields(tracee.tid, f"task/{tracee.tid}/stat")
    user, system, cpu_wait = _cpu_times(tracee.tid, fields)
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[procfs.START_TIME]) * _TICK
    untraced = age - (time.monotonic() - clock.traced_at)
    if not attached or untraced < 2 * _TICK:
        untraced = 0.0
    life = untraced + clock.let_run(tracee.state.is_running)
    blocked = max(0.0, life - user - system - (cpu_wait or 0))
    sampled = clock.locked + clock.slept
    before_attach = min(untraced, max(0.0, blocked - sampled))
    blocked -= before_attach
    locked = blocked * clock.locked / sampled if sampled else 0.0
    switches = procfs.switches(tracee.tid)
    return Usage(user, system, cpu_wait, locked, blocked - locked, before_attach, *switches)


def _cpu_times(tid: int, fields: list[bytes]) -> tuple[float, float, float | None]:
    """The scheduler knows the sum of user and system time far better than the ticks do."""
    user, system = int(fields[procfs.USER_TICKS]), int(fields[procfs.SYSTEM_TICKS])
    try:
        on_cpu, queued, slices = map(int, procfs.read(tid, "schedstat").split())
    except TargetError:
        slices = 0
    if not slices:
        return user * _TICK, system * _TICK, None
    share = system / (user + system) if system else 0
    return on_cpu * (1 - share) / 1e9, on_cpu * share / 1e9, queued / 1e9
