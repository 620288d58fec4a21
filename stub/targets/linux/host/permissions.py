"""Says why the kernel will not let us trace a process, and what would cure that."""

import errno
import os
from pathlib import Path

from stub.targets import TargetError
from stub.targets.linux.kernel import procfs

_CAP_SYS_PTRACE = 1 << 19


def require_own_proc() -> None:
    """ptrace takes the ids of our PID namespace. In another's /proc they name other processes."""
    if not os.path.islink("/proc/self"):
        raise TargetError(
            "/proc is not mounted, and processes cannot be examined without it."
            " Mount it with `mount -t proc proc /proc`."
        )
    if _own_ids() != [os.getpid()]:
        raise TargetError(
            "/proc belongs to another PID namespace, so it would show the wrong processes."
            " Give trapline its own with `unshare --mount-proc trapline ...` or,"
            " if you came in with nsenter, give that both --pid and --mount."
        )


def _own_ids() -> list[int]:
    """Our id in each namespace from that of /proc down to ours. Two of them may well be equal."""
    try:
        fields = procfs.status(int(os.readlink("/proc/self")))
    except (OSError, TargetError):  # We are outside its namespace.
        return []
    return [int(word) for word in fields.get(b"NSpid", fields[b"Pid"]).split()]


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
