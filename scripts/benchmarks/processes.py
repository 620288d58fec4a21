"""Start servers, programs and gdb, never waiting on one for ever."""

import re
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 120  # seconds
# What gdb prints around an error, which would push the error itself out of a message.
CHATTER = re.compile(r"\[remote\]|[Dd]etach|Error (while executing|in sourced)|^Traceback|^  ")


class Failed(Exception):
    """A run went wrong, so its figure means nothing."""


def last_words(output: str) -> str:
    """Return the end of some output, without gdb's chatter."""
    lines = [line for line in output.splitlines() if line.strip() and not CHATTER.search(line)]
    return " | ".join(lines[-4:]) or "no output"


class Background:
    """A running process, whose output is collected so that it never blocks on a full pipe."""

    def __init__(self, command: list[str], name: str = "") -> None:
        self.name = name or Path(command[0]).name
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self.lines: list[str] = []
        self.collector = threading.Thread(target=self.collect, daemon=True)

    def collect(self) -> None:
        with self.process.stdout as output:
            self.lines.extend(output)

    def await_line(self, pattern: str, otherwise: str = "did not start") -> re.Match[str]:
        """Wait for the line that says the process is ready. Call this once."""
        for line in self.process.stdout:
            self.lines.append(line)
            if match := re.match(pattern, line):
                self.collector.start()
                return match
        raise Failed(f"{self.name} {otherwise}: {last_words(''.join(self.lines))}")

    def finish(self) -> str:
        """Close the input, wait for a clean exit and return all the output."""
        self.process.stdin.close()
        status = self.process.wait()
        self.collector.join(PATIENCE)
        output = "".join(self.lines)
        if status:
            raise Failed(f"{self.name} ended with status {status}: {last_words(output)}")
        return output


@contextmanager
def background(
    command: list[str], patience: float = 2 * PATIENCE, name: str = ""
) -> Iterator[Background]:
    """Run a command, and kill it at the end of the block or when patience runs out."""
    running = Background(command, name)
    watchdog = threading.Timer(patience, running.process.kill)
    watchdog.start()
    try:
        yield running
    finally:
        watchdog.cancel()
        running.process.kill()
        running.process.wait()


def gdb_command(gdb: str, commands: list[str], work: Path) -> list[str]:
    """Return the command line of a gdb that runs commands up to the first error."""
    script = work / "commands.gdb"
    script.write_text("\n".join(commands) + "\n")
    return [gdb, "-nx", "-batch", "-x", str(script)]


def run_gdb(gdb: str, commands: list[str], work: Path) -> str:
    """Run commands up to the first error, which fails the run, and return gdb's output."""
    log = work / "gdb.log"
    # A file, unlike a pipe, wakes no reader to compete with the processes being timed.
    with log.open("w") as output:
        try:
            status = subprocess.run(
                gdb_command(gdb, commands, work),
                cwd=work,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=PATIENCE,
            ).returncode
        except subprocess.TimeoutExpired:
            raise Failed(f"gdb did not finish in {PATIENCE} s") from None
    text = log.read_text(errors="replace")
    if status:
        raise Failed(f"gdb: {last_words(text)}")
    return text


def output_of(command: Sequence[str]) -> str:
    """Run a command that must succeed, and return its standard output."""
    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        raise Failed(f"{command[0]} did not finish in {PATIENCE} s") from None
    if done.returncode:
        raise Failed(f"{command[0]}: {last_words(done.stderr)}")
    return done.stdout


def wall_time(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started
