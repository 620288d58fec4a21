"""The self-checking program of tests/programs/safety/subject.c."""

import os
from contextlib import suppress

from tests.rig.machine import THERE, run_there
from tests.rig.processes import Child
from tests.rig.tools import addresses

# At RISC-V's usual address, no memory below it or within a jump's reach is free for pads.
SOURCE = ("safety/subject.c", "-O1", "-no-pie", "-Wl,-Ttext-segment=0x400000")
SLOWNESS = 20 if THERE else 1  # at full pace it would leave an emulated CPU no time for trapline


def send_signal(pid, number):
    """A negative id names a process group."""
    if THERE:
        run_there("kill", f"-{number:d}", pid)
    else:
        os.kill(pid, number)


class Subject(Child):
    def __init__(self, program):
        super().__init__([*THERE, program, SLOWNESS])
        self.program = program
        self.symbols = addresses(program)
        self.await_start()

    def await_start(self):
        self._answer(r"READY \d+")

    def check(self):
        """Every thread must be running. Return how many signals the program has counted."""
        with suppress(BrokenPipeError):  # its last words will say why
            self.send("check\n")
        return int(self._answer(r"SOUND after (\d+) signals")[1])

    def accept_mappings(self):
        self.send("remap\n")

    def _answer(self, pattern):
        found = self.expect(rf"(?:{pattern}|HARMED[^\n]*)\n")
        assert "HARMED" not in found[0], found[0]
        return found
