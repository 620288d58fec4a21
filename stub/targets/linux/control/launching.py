"""Starting a program under ptrace, in the state that it would have been given without us."""

import os
import resource
import shlex
import signal
from contextlib import suppress
from typing import NoReturn

from stub.diagnostics import warn
from stub.targets import TargetError
from stub.targets.api.requests import Launch
from stub.targets.linux.host import oom
from stub.targets.linux.host.permissions import explain_refusal, require_own_proc
from stub.targets.linux.kernel import libc, procfs, ptrace
from stub.targets.linux.tracee import wait_for_child


class Launcher:
    """Create it before anything changes trapline's signals or limits, for it passes them on."""

    def __init__(self, output_fd: int | None, terminal_owner: int | None) -> None:
        require_own_proc()
        self._terminal_owner = terminal_owner
        self._output_fd = output_fd
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        ignored = {n for n in signal.valid_signals() if signal.getsignal(n) is signal.SIG_IGN}
        self._ignored = ignored - {signal.SIGPIPE, signal.SIGXFSZ}  # Python ignores these itself.
        self._file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._oom_score = oom.lower_score()
        self._gave_terminal = False
        self._wants_terminal: int | None = None
        self._terminal = next(filter(os.isatty, (0, 1, 2)), None) if terminal_owner else None
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # We may print from the background.
        # Each hardware trigger takes a descriptor in each thread.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limit[1],) * 2)

    def start(self, launch: Launch) -> int:
        """Return the pid of the program, stopped before its first instruction."""
        environment = _environment(launch)
        command, execs = _command(launch)
        (wait, go), (failure, failed) = os.pipe(), os.pipe()
        pid = os.fork()
        if pid == 0:
            os.close(go)
            self._become(command, environment, launch, wait, failed)
        os.close(wait)
        os.close(failed)
        with open(failure, "rb") as complaints:
            with open(go, "wb", buffering=0) as permission:
                _seize(pid)
                self._give_terminal(pid)
                permission.write(b"\n")
            ending = _run_through_execs(pid, execs)
            if ending:
                self.take_terminal_back()
                complaint = os.fsdecode(complaints.read())
                raise TargetError(f"{complaint}During startup program {ending}.")
        return pid

    def _become(
        self, command: list[bytes], env: dict[bytes, bytes], launch: Launch, wait: int, failed: int
    ) -> NoReturn:
        doing = f"exec {os.fsdecode(command[0])}"
        try:
            if os.read(wait, 1):
                self._restore_inheritance(launch)
                if launch.directory:
                    directory = os.path.expanduser(launch.directory)
                    doing, then = f"change directory to {os.fsdecode(directory)}", doing
                    os.chdir(directory)
                    doing = then
                os.execvpe(command[0], command, env)
        except (OSError, ValueError) as error:
            os.write(failed, os.fsencode(f"Cannot {doing}: {_explain(error, command[0])}.\n"))
        finally:
            os._exit(127)

    def _restore_inheritance(self, launch: Launch) -> None:
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limit)
        if self._oom_score is not None:
            oom.set_score(self._oom_score)
        if not launch.randomize:
            try:
                libc.disable_address_randomization()
            except OSError as error:
                warn(f"cannot disable address space randomization: {error.strerror}")
        if self._output_fd is not None:
            os.dup2(self._output_fd, 1)
            os.dup2(self._output_fd, 2)

    def _give_terminal(self, pid: int) -> None:
        """In a group of its own the program cannot signal us, but it must be able to read."""
        os.setpgid(pid, pid)
        self.take_terminal_back()
        self._wants_terminal = pid if self._terminal is not None else None
        self.offer_terminal()

    def offer_terminal(self) -> None:
        """A job that was started in the background may have been brought forward since."""
        if self._wants_terminal and self._terminal is not None:
            with suppress(OSError):
                if os.tcgetpgrp(self._terminal) == self._terminal_owner:
                    os.tcsetpgrp(self._terminal, self._wants_terminal)
                    self._wants_terminal, self._gave_terminal = None, True

    def take_terminal_back(self) -> None:
        if self._gave_terminal and self._terminal is not None and self._terminal_owner:
            self._gave_terminal = False
            with suppress(OSError):
                os.tcsetpgrp(self._terminal, self._terminal_owner)


def _explain(error: OSError | ValueError, program: bytes) -> str:
    not_found = isinstance(error, FileNotFoundError) and error.filename == program
    if not_found and os.path.isfile(program):
        return "the interpreter or dynamic loader that it names does not exist"
    return str(error.strerror if isinstance(error, OSError) else error)


def _environment(launch: Launch) -> dict[bytes, bytes]:
    # This does not use os.environ, to which Python adds a locale.
    pairs = (item.partition(b"=") for item in procfs.read(os.getpid(), "environ").split(b"\0"))
    merged = {name: value for name, _, value in pairs if name} | dict(launch.environment)
    return {name: value for name, value in merged.items() if value is not None}


def _command(launch: Launch) -> tuple[list[bytes], int]:
    """Return what to exec, and how many execs it takes to arrive in the program."""
    program, arguments = launch.program, launch.arguments
    if launch.use_shell and not os.path.exists(program):
        program = os.path.expanduser(program)
    if (b"/" not in program or launch.directory) and os.path.isfile(program):
        program = os.path.abspath(program)
    execs = 2 if launch.wrapper else 1
    # The shell has work to do only where there is text for it to expand.
    if launch.use_shell and (launch.wrapper or (isinstance(arguments, bytes) and arguments)):
        text = arguments if isinstance(arguments, bytes) else b" ".join(map(_quote, arguments))
        line = b" ".join([b"exec", *launch.wrapper, _quote(program), text])
        return [os.environb.get(b"SHELL") or b"/bin/sh", b"-c", line], execs + 1
    if isinstance(arguments, bytes):
        try:
            arguments = tuple(map(os.fsencode, shlex.split(os.fsdecode(arguments))))
        except ValueError as error:
            raise TargetError(f"cannot split the arguments: {error}") from None
    return [*launch.wrapper, program, *arguments], execs


def _quote(word: bytes) -> bytes:
    return os.fsencode(shlex.quote(os.fsdecode(word)))


def _seize(pid: int) -> None:
    try:
        ptrace.request(ptrace.SEIZE, pid, 0, ptrace.TRACE_EXEC | ptrace.KILL_ON_EXIT)
    except ptrace.PtraceFailed as error:
        reason = explain_refusal(pid, error.errno)
        os.kill(pid, signal.SIGKILL)
        wait_for_child(pid)
        raise TargetError(f"Cannot trace the program: {reason}") from None


def _run_through_execs(pid: int, execs: int) -> str | None:
    """Stop where the last exec returns. If the process ends first, say how."""
    while True:
        event, value = wait_for_child(pid)
        if event is ptrace.Event.EXITED:
            return f"exited with code {value}"
        if event is ptrace.Event.KILLED:
            return f"terminated with signal {value}, {signal.strsignal(value)}"
        with suppress(ptrace.ThreadGone):
            if event is ptrace.Event.SYSCALL:
                return None
            if event is ptrace.Event.EXEC:
                execs -= 1
            if not execs:
                ptrace.set_options(pid, ptrace.options_for(attached=False, leader=True))
            request = ptrace.CONT if execs else ptrace.SYSCALL
            ptrace.request(request, pid, 0, value if event is ptrace.Event.SIGNAL else 0)
