"""Taking hold of a running process, and saying why when the kernel will not allow it."""

import errno
import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from stub.targets import TargetError
from stub.targets.arch.host import host_architecture
from stub.targets.linux import procfs, ptrace
from stub.targets.linux.process import trace_options

_CAP_SYS_PTRACE = 1 << 19


def leader_of(pid: int) -> int:
    """People also give the id of a thread, as `top` shows it."""
    try:
        return int(procfs.status(pid)[b"Tgid"])
    except TargetError:
        raise TargetError(f"Cannot attach to process {pid}: No such process") from None


def seize_threads(pid: int) -> dict[int, tuple[int, ...] | None]:
    """Trace every thread, and ask each to stop. Return them, with the calls they were blocked in.

    A thread born meanwhile to one that we hold is not returned: its parent reports it.
    """
    seized: dict[int, tuple[int, ...] | None] = {}
    forgets_calls = host_architecture().syscalls.rewinds_before_stop
    tried: set[int] = set()
    refusal = errno.ESRCH
    while fresh := [tid for tid in procfs.thread_ids(pid) if tid not in tried]:
        for tid in fresh:
            tried.add(tid)
            try:
                ptrace.request(ptrace.SEIZE, tid, 0, trace_options(True, tid == pid))
            except ptrace.ThreadGone:
                continue
            except ptrace.PtraceFailed as error:  # it has exited, is ours already, or is denied
                refusal = error.errno
                continue
            seized[tid] = procfs.blocked_call(tid) if forgets_calls else None
            with suppress(ptrace.ThreadGone):
                ptrace.request(ptrace.INTERRUPT, tid)
    if not seized:
        raise TargetError(f"Cannot attach to process {pid}: {explain_refusal(pid, refusal)}")
    return seized


def rival_tracer(pid: int, held: Container[int]) -> str | None:
    """Why some thread is not among those that we hold. It would die at our first trap."""
    for tid in procfs.thread_ids(pid):
        with suppress(TargetError):
            if tid not in held and int(procfs.status(tid)[b"TracerPid"]) not in (0, os.getpid()):
                return f"thread {tid}: {_diagnose(tid)}"
    return None


def explain_refusal(pid: int, number: int) -> str:
    cause = os.strerror(number)
    try:
        return f"{cause}: {_diagnose(pid)}" if number == errno.EPERM else cause
    except TargetError:
        return os.strerror(errno.ESRCH)


def _diagnose(pid: int) -> str:
    theirs, ours = procfs.status(pid), procfs.status(os.getpid())
    privileged = int(ours[b"CapEff"], 16) & _CAP_SYS_PTRACE
    cure = "run trapline as root or, in a container, with --cap-add=SYS_PTRACE"
    scope = _yama_scope()
    if pid == os.getpid():
        return "that is trapline itself"
    if tracer := int(theirs[b"TracerPid"]):
        return f"it is already traced by process {_describe_tracer(tracer)}; detach that first"
    if procfs.is_dead(pid):
        return f"process {pid} is a zombie: it has already terminated"
    if b"VmSize" not in theirs:
        return "that is a kernel thread"
    if scope == 3:
        return "Yama forbids all tracing (kernel.yama.ptrace_scope is 3) until the next boot"
    if not privileged and set(theirs[b"Uid"].split()) != {b"%d" % os.getuid()}:
        return f"it belongs to another user; {cure}"
    if not privileged and scope:
        return f"Yama restricts tracing; set kernel.yama.ptrace_scope to 0 with sysctl, or {cure}"
    return f"a seccomp filter, a security module or the process's privileges forbid it; {cure}"


def _describe_tracer(tracer: int) -> str:
    """Another trapline is known to its user by the pid of its front process."""
    fields = procfs.status(tracer)
    if fields[b"Name"] != procfs.status(os.getpid())[b"Name"]:
        return f"{tracer} ({os.fsdecode(fields[b'Name'])})"
    return f"{int(fields[b'PPid'])} (trapline, through its process {tracer})"


def _yama_scope() -> int:
    setting = Path("/proc/sys/kernel/yama/ptrace_scope")
    return int(setting.read_text()) if setting.exists() else 0
