"""Whether a thread may make calls for us: seccomp and syscall user dispatch could kill it for one.

We cannot read a filter, so we make calls only under one that we can suspend, or one that we have
ourselves. In the second case each kind of call is first tried in a child of our own.
"""

import os
import resource
import signal
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from stub.targets import TargetError
from stub.targets.linux.kernel import libc, procfs, ptrace
from stub.targets.linux.kernel.ptrace import Dispatch, Event, Status
from stub.targets.linux.tracee import Tracee, wait_for_child

_STRICT = b"1"
_CAP_SYS_ADMIN = 1 << 21
# A filter may well go by this argument of these calls.
_TELLING_ARGUMENT = {"mmap": 2, "mprotect": 2, "madvise": 2, "clone": 0}
_FILTERED = "the program's seccomp filter might kill it for a call of ours"
_DISPATCHED = "the program's syscall user dispatch could not be restored after a call of ours"


class CallFailed(TargetError):
    """A call of ours in the process has failed, or was not made because it is not safe."""

    def __init__(self, message: str, number: int = 0) -> None:
        super().__init__(message)
        self.errno = number


def _filters(status: dict[bytes, bytes]) -> int:
    """Linux has shown the number of filters since 5.9. Before that, assume at most one."""
    if status.get(b"Seccomp", b"0") == b"0":
        return 0
    return int(status.get(b"Seccomp_filters", 1))


@cache
def _own_filters() -> int:
    return _filters(procfs.status(os.getpid()))


@cache
def _container_filters() -> int:
    """Return how many filters every process here has, because a container's runtime set them."""
    with suppress(TargetError):
        first, ours = procfs.status(1), procfs.status(os.getpid())
        # A process needs one of these two things in order to add a filter by itself.
        gave_up = first.get(b"NoNewPrivs") == b"1"
        if not (gave_up or int(first[b"CapBnd"], 16) & _CAP_SYS_ADMIN):
            return _filters(first)
        if not gave_up or ours.get(b"NoNewPrivs") == b"1":
            return min(_filters(first), _own_filters())
    return 0


def _has_unknown_filter(tracee: Tracee) -> bool:
    try:
        status = procfs.status(tracee.tid)
    except TargetError:  # It has gone.
        return False
    if not (filters := _filters(status)):
        return False
    known = _container_filters() if tracee.attached else _own_filters()
    return status[b"Seccomp"] == _STRICT or filters > known


class _Verdict(NamedTuple):
    has_filter: bool
    dispatch: Dispatch
    refusal: str


def _can_suspend(tracee: Tracee) -> bool:
    """That depends only on our own rights."""
    try:
        tracee.set_options(ptrace.SUSPEND_SECCOMP)
    except ptrace.PtraceFailed:
        return False
    tracee.set_options()
    return True


def _judge(tracee: Tracee) -> _Verdict:
    has_filter, dispatch = _has_unknown_filter(tracee), ptrace.get_dispatch(tracee.tid)
    if has_filter and not _can_suspend(tracee):
        return _Verdict(has_filter, dispatch, _FILTERED)
    try:
        if dispatch.mode:
            ptrace.set_dispatch(tracee.tid, dispatch)
    except ptrace.PtraceFailed:
        return _Verdict(has_filter, dispatch, _DISPATCHED)
    return _Verdict(has_filter, dispatch, "")


class Confinement:
    def __init__(self) -> None:
        self._verdicts: WeakKeyDictionary[Tracee, _Verdict] = WeakKeyDictionary()
        # The kernel reads these dispatch bytes at every call, and kills the thread if it cannot.
        self.selectors: set[int] = set()

    def may_have_changed(self) -> None:
        """One thread can add a filter to all the others, so every verdict is dropped."""
        if self._verdicts:
            self._verdicts.clear()

    def _verdict(self, tracee: Tracee) -> _Verdict:
        if tracee not in self._verdicts:
            verdict = self._verdicts[tracee] = _judge(tracee)
            self.selectors.add(verdict.dispatch.selector)
        return self._verdicts[tracee]

    def allows_calls(self, tracee: Tracee) -> bool:
        return not self._verdict(tracee).refusal

    def is_unfiltered(self, tracee: Tracee) -> bool:
        """Whether the thread can make a call that is not its own with nothing lifted."""
        has_filter, dispatch, _ = self._verdict(tracee)
        return not (has_filter or dispatch.mode)

    def refusal_among(self, tracees: Collection[Tracee]) -> str:
        """Say why some thread may make no calls. At least one must be stopped."""
        stopped = [each for each in tracees if each.state.is_stopped]
        if refusal := next(filter(None, (self._verdict(each).refusal for each in stopped)), ""):
            return refusal
        running = (each for each in tracees if each.state.is_running)
        is_filtered = any(map(_has_unknown_filter, running))
        return _FILTERED if is_filtered and not _can_suspend(stopped[0]) else ""

    @contextmanager
    def lifted(self, tracee: Tracee) -> Iterator[None]:
        """Make our calls safe in a thread for a while, or raise CallFailed."""
        has_filter, dispatch, refusal = self._verdict(tracee)
        if refusal:
            raise CallFailed(refusal)
        if has_filter:
            tracee.set_options(ptrace.SUSPEND_SECCOMP)
        if dispatch.mode:
            ptrace.set_dispatch(tracee.tid, Dispatch())
        try:
            yield
        finally:
            if dispatch.mode:
                ptrace.set_dispatch(tracee.tid, dispatch)
            if has_filter:
                tracee.set_options()


_survived: dict[tuple[str, int], bool] = {}


def check_call(name: str, arguments: Sequence[int]) -> None:
    """Raise CallFailed if the filters that the program shares with us would kill it for a call."""
    if not _own_filters():
        return
    name = "mmap" if name == "mmap2" else name
    kind = name, arguments[_TELLING_ARGUMENT[name]] if name in _TELLING_ARGUMENT else 0
    if kind not in _survived:
        _survived[kind] = _try_in_child(name, arguments) != Status(Event.KILLED, signal.SIGSYS)
    if not _survived[kind]:
        raise CallFailed(f"the seccomp filter would kill the program for calling {name}")


def _try_in_child(name: str, arguments: Sequence[int]) -> Status:
    """The arguments mean nothing there, so the child first lets go of all that it could damage."""
    if (pid := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for descriptor in procfs.numbered_entries("/proc/self/fd"):
                with suppress(OSError):
                    os.close(descriptor)
            libc.syscall(name, *arguments)
        finally:
            os._exit(0)
    return wait_for_child(pid)
