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
from stub.targets.api.stops import BreakpointHit, Stepped
from stub.targets.linux import procfs
from stub.targets.linux.thread import NO_CALL, LinuxThread, Place

_TICK = 1 / os.sysconf("SC_CLK_TCK")
# So that a round delays the next stop by a fraction of a millisecond at most.
_SAMPLES_PER_ROUND = 16
_LOCK_CALLS = ("futex", "flock", "semop", "semtimedop")
_WAITING_FCNTLS = (fcntl.F_SETLKW, fcntl.F_OFD_SETLKW)
# The calls that go on as restart_syscall after a stop, by part of the kernel function they wait in.
_RESTARTED = ("futex", "nanosleep", "poll")


def blocked_call(thread: LinuxThread) -> BlockedCall | None:
    call = _call_of_running(thread) if thread.running else _call_of_stopped(thread)
    if call and call.name == "restart_syscall":
        return _restarted(thread, call)
    return call


def _call_of_running(thread: LinuxThread) -> BlockedCall | None:
    call = thread.call_in_progress()
    if call is NO_CALL:
        return None
    return BlockedCall.numbered(thread.process.arch, call.number, call.arguments)


def _call_of_stopped(thread: LinuxThread) -> BlockedCall | None:
    arch = thread.process.arch
    if thread.place in (Place.SIGNAL, Place.PAUSE):
        if isinstance(thread.last_stop, BreakpointHit | Stepped):
            return None
        return call_in_registers(arch, thread.get, thread.process.space.read)
    if thread.call is NO_CALL or (thread.place is Place.EXIT and not thread.will_restart_call()):
        return None
    return BlockedCall.numbered(arch, thread.call.number, thread.call.arguments)


def _restarted(thread: LinuxThread, call: BlockedCall) -> BlockedCall:
    """The arguments are still those of the original call."""
    if (earlier := thread.clock.last_call) and earlier.arguments == call.arguments:
        return earlier
    with suppress(TargetError):
        function = procfs.read(thread.tid, "wchan").decode()
        return call._replace(name=next((n for n in _RESTARTED if n in function), call.name))
    return call


def _waits_for_lock(call: BlockedCall) -> bool:
    if call.name.startswith("fcntl") and call.arguments:
        return call.arguments[1] in _WAITING_FCNTLS
    return call.name.startswith(_LOCK_CALLS)


def sample_some(threads: Iterable[LinuxThread]) -> None:
    for thread in nsmallest(_SAMPLES_PER_ROUND, threads, key=lambda each: each.clock.sampled_at):
        _sample(thread)


def _sample(thread: LinuxThread) -> None:
    thread.clock.sampled_at = time.monotonic()
    clock, until = thread.clock, thread.clock.let_run(thread.running)
    seconds, clock.sampled_until = until - clock.sampled_until, until
    if call := blocked_call(thread):
        if call.name != "restart_syscall":
            clock.last_call = call
        if _waits_for_lock(call):
            clock.locked += seconds
        else:
            clock.slept += seconds


def usage(thread: LinuxThread) -> Usage:
    _sample(thread)
    clock, fields = thread.clock, procfs.stat_fields(thread.tid, f"task/{thread.tid}/stat")
    user, system, cpu_wait = _cpu_times(thread.tid, fields)
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[procfs.START_TIME]) * _TICK
    untraced = age - (time.monotonic() - clock.traced_at)
    if not thread.process.attached or untraced < 2 * _TICK:
        untraced = 0.0
    life = untraced + clock.let_run(thread.running)
    blocked = max(0.0, life - user - system - (cpu_wait or 0))
    sampled = clock.locked + clock.slept
    before_attach = min(untraced, max(0.0, blocked - sampled))
    blocked -= before_attach
    locked = blocked * clock.locked / sampled if sampled else 0.0
    return Usage(
        user,
        system,
        cpu_wait,
        locked,
        blocked - locked,
        before_attach,
        *procfs.switches(thread.tid),
    )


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
