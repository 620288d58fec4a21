"""Says why the kernel will not let us trace a process, and what would cure that."""

import errno
import os
from pathlib import Path

from stub.targets import TargetError
from stub.targets.linux.kernel import procfs

_CAP_SYS_PTRACE = 1 << 19


def explain_refusal(pid: int, number: int) -> str:
    cause = os.strerror(number)
    try:
        return f"{cause}: {diagnose(pid)}" if number == errno.EPERM else cause
    except TargetError:
        return os.strerror(errno.ESRCH)


def diagnose(pid: int) -> str:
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
