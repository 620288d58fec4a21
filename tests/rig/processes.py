"""Processes whose output a test can wait for."""

import codecs
import os
import re
import select
import signal
import subprocess
import time
from contextlib import suppress

from tests.rig.machine import GDB, LISTEN, THERE, TIMEOUT, TRAPLINE


class Child:
    """A process with its stdout and stderr in one pipe."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self.pid = self.process.pid
        self.output = ""
        self._seen = 0
        # gdb can write a character's bytes one at a time, so a read may end inside one.
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def _read(self, deadline):
        ready, _, _ = select.select([self.process.stdout], [], [], max(0, deadline - time.time()))
        assert ready, f"timed out; the output so far:\n{self.output}"
        data = os.read(self.process.stdout.fileno(), 1 << 16)
        self.output += self._decoder.decode(data)
        return data

    def expect(self, pattern, timeout=TIMEOUT):
        """Wait for output that follows the last match."""
        deadline = time.time() + timeout
        while not (found := re.compile(pattern, re.DOTALL).search(self.output, self._seen)):
            assert self._read(deadline), f"no {pattern!r} in:\n{self.output}"
        self._seen = found.end()
        return found

    def wait_for(self, text, times=1):
        """Wait until the text has been printed so often, whatever has been matched so far."""
        deadline = time.time() + TIMEOUT
        while self.output.count(text) < times:
            assert self._read(deadline), f"no {text!r} in:\n{self.output}"

    def send(self, text):
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def finish(self, timeout=TIMEOUT):
        """Wait for the end, and return all the output."""
        deadline = time.time() + timeout
        while self._read(deadline):
            pass
        self.status = self.process.wait(timeout)
        return self.output

    def close(self):
        if self.process.stdout.closed:
            return
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        while select.select([self.process.stdout], [], [], 0)[0] and self._read(0):
            pass
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stdout.close()
        print(f"--- {self.process.args}\n{self.output[-20000:]}")  # shown if the test fails


class Server(Child):
    def __init__(self, *arguments, options=(), prefix=(), **how):
        if disabled := os.environ.get("TRAPLINE_TEST_DISABLE"):
            options = ["--disable", disabled, *options]
        super().__init__([*THERE, *prefix, TRAPLINE, *options, *LISTEN, *arguments], **how)

    def wait_until_ready(self):
        self.port = int(self.expect(r"Listening on port (\d+)\n")[1])
        started = re.search(r"pid = (\d+)", self.output)
        self.program_pid = started and int(started[1])


class Gdb(Child):
    """gdb, given one command at a time. Calling it returns what the command printed."""

    PROMPT = "(gdb-ready) "

    def __init__(self, *arguments, gdb=GDB):
        settings = ["confirm off", "width 0", "height 0", "editing off", f"prompt {self.PROMPT}"]
        settings += ["debug-file-directory", "breakpoint pending on", "remotetimeout 60"]
        early = [word for setting in settings for word in ("-iex", f"set {setting}")]
        early += ["-iex", "maint set internal-error corefile no"]
        super().__init__([*gdb, "-q", "-nx", *early, *arguments])
        self.until_prompt()

    def until_prompt(self):
        start = self._seen
        end = self.expect(re.escape(self.PROMPT)).start()
        return self.output[start:end]

    def __call__(self, *commands):
        printed = ""
        for command in commands:
            self.send(command + "\n")
            self.output += command + "\n"
            printed += self.until_prompt().replace(command + "\n", "", 1)
        return printed

    def value(self, expression):
        return self(f"output {expression}").strip()

    def number(self, expression):
        return int(self(f"output/d {expression}"))

    def threads(self):
        """The rows of `info threads`."""
        return re.findall(r"^[* ] +[\d.]+ +(?:Thread|process) .*", self("info threads"), re.M)

    def interrupt(self):
        """Press Ctrl-C while a command that was given with `send` is running."""
        self.process.send_signal(signal.SIGINT)
        return self.until_prompt()
