"""Finding out what the kernel allows by trying it, on children made for the purpose."""

import errno
import os
import signal
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from stub.targets.arch.host import architecture_for, host_architecture
from stub.targets.arch.triggers import Pool, Trigger, TriggerKind, TriggerModel
from stub.targets.linux.host.permissions import explain_refusal, require_own_proc
from stub.targets.linux.kernel import libc, perf, ptrace
from stub.targets.linux.kernel.ptrace import Event
from stub.targets.linux.tracee import wait_for_child
from stub.targets.linux.tracee.triggers import capacity

_WORD = struct.calcsize("l")
_UNUSED_ADDRESS = 0x1000
_NO_TRIGGERS = "page guards serve `hbreak` and `watch` instead"
_PERF_CURE = (
    "To allow it, set kernel.perf_event_paranoid to 2 with sysctl or,"
    " in a container, add --cap-add=PERFMON"
)


class Finding(NamedTuple):
    name: str
    works: bool
    # What it gives or, if it is missing, the cause, the consequence and the cure.
    detail: str


def survey() -> list[Finding]:
    """The first finding is about ptrace, without which nothing can be debugged."""
    host_architecture()  # This refuses an unsupported CPU before anything is started.
    require_own_proc()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with _idle_child() as pid:
        attach = _attach(pid)
        try:
            ptrace.request(ptrace.SEIZE, pid, 0, ptrace.KILL_ON_EXIT)
        except ptrace.PtraceFailed as error:
            return [Finding("ptrace", False, explain_refusal(pid, error.errno)), _randomization()]
        ptrace.request(ptrace.INTERRUPT, pid)
        wait_for_child(pid)
        model = architecture_for(partial(ptrace.probe_regset, pid)).triggers
        by_perf = _perf(pid, model)
        launch = Finding("ptrace", True, "programs can be launched")
        triggers = _triggers(pid, model, by_perf.works)
        return [launch, attach, by_perf, triggers, _single_step(pid), _randomization()]


@contextmanager
def _idle_child() -> Iterator[int]:
    """It waits for the end of a pipe, so it cannot outlive us."""
    waiting, held = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.close(held)
            os.read(waiting, 1)
        finally:
            os._exit(0)
    os.close(waiting)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        while wait_for_child(pid).event not in (Event.EXITED, Event.KILLED):
            pass
        os.close(held)


def _errno_in_child(action: Callable[[], object]) -> int:
    if (pid := os.fork()) == 0:
        number = errno.EINTR
        try:
            action()
            number = 0
        except (OSError, ptrace.PtraceFailed) as error:
            number = error.errno or number
        finally:
            os._exit(number)
    event, code = wait_for_child(pid)
    return code if event is Event.EXITED else errno.EPERM  # A seccomp filter may have killed it.


def _attach(pid: int) -> Finding:
    # Yama makes an exception for descendants, so a sibling has to try.
    if number := _errno_in_child(lambda: ptrace.request(ptrace.SEIZE, pid)):
        return Finding("attach", False, explain_refusal(pid, number))
    return Finding("attach", True, "running processes can be attached to")


def _sample(pool: Pool) -> Trigger:
    kind = min(pool.kinds)
    return Trigger(kind, _UNUSED_ADDRESS, 1 if kind is TriggerKind.EXECUTE else _WORD)


def _perf(pid: int, model: TriggerModel) -> Finding:
    instead = "ptrace sets the triggers instead" if model.ptrace else _NO_TRIGGERS
    if not model.perf_works:
        return Finding("perf", False, f"it loses hits on this CPU; {instead}")
    trigger = _sample(model.pool(TriggerKind.WRITE))
    if number := _errno_in_child(lambda: perf.PerfTrigger(os.getpid(), trigger)):
        if number in (errno.EPERM, errno.EACCES):
            return Finding("perf", False, f"{os.strerror(number)}; {instead}. {_PERF_CURE}")
        return Finding("perf", False, f"the kernel has no breakpoint events; {instead}")
    if not perf.can_signal(pid):
        return Finding("perf", False, f"it is not safe for root of a user namespace; {instead}")
    return Finding("perf", True, "it sets the triggers")


def _triggers(pid: int, model: TriggerModel, use_perf: bool) -> Finding:
    pools = {pool: slots for pool, slots in capacity(model, use_perf).items() if slots}
    if not pools:
        return Finding("triggers", False, f"the kernel offers none; {_NO_TRIGGERS}")
    if model.ptrace and not use_perf:
        try:
            model.ptrace.program(ptrace.DebugRegisters(pid), (), list(map(_sample, pools)))
        except ptrace.PtraceFailed as error:
            cure = "run with --disable hardware, so that"
            return Finding("triggers", False, f"{os.strerror(error.errno)}; {cure} {_NO_TRIGGERS}")
    return Finding("triggers", True, ", ".join(f"{n} for {_uses(p)}" for p, n in pools.items()))


def _uses(pool: Pool) -> str:
    uses = {TriggerKind.EXECUTE: "breakpoints", TriggerKind.WRITE: "watchpoints"}
    return " or ".join(name for kind, name in uses.items() if kind in pool.kinds)


def _single_step(pid: int) -> Finding:
    try:
        ptrace.request(ptrace.SINGLESTEP, pid)
    except ptrace.PtraceFailed:
        return Finding("single step", False, "the kernel has none; breakpoints make the steps")
    return Finding("single step", True, "the kernel makes the steps")


def _randomization() -> Finding:
    name = "randomization switch"
    if number := _errno_in_child(libc.disable_address_randomization):
        cure = "To allow it in a container, add --security-opt seccomp=unconfined"
        return Finding(name, False, f"{os.strerror(number)}; addresses vary between runs. {cure}")
    return Finding(name, True, "addresses are the same in each run")
