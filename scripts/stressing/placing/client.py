"""A client that keeps a family of processes running as they would alone, whatever stops them."""

import re
import time
from collections import deque

from tests.rig.driver import EVERY_SIGNAL, PC, Driver, pc_of
from tests.rig.protocol import stop_fields

from .choice import Point

_EVERY_SIGNAL = f"{EVERY_SIGNAL};5;8f"
_HITS = {"swbreak", "hwbreak", "watch", "rwatch", "awatch"}
_EVENTS = {"fork", "vfork", "vforkdone", "exec"}
_CRASHES = ("X04", "X05", "X0a", "X0b")  # SIGILL, SIGTRAP, SIGBUS and SIGSEGV
_TRAP = "cc"
_PATIENCE_FOR_ONE_THREAD = 0.2
_PACKETS_REMEMBERED = 12


def pid_of(thread: str) -> int:
    return int(thread[1:].partition(".")[0], 16)


class Client(Driver):
    """A stop is answered in two moves: `_note` works out what is owed, and `go_on` sends it."""

    def __init__(self, port: int, **how: bool) -> None:
        super().__init__(port, **how)
        self._passed = self._passed and _EVERY_SIGNAL
        self.processes: set[int] = set()
        self.placed: list[Point] = []  # Children inherit these, so any process may have them.
        self.transcript = deque[str](maxlen=_PACKETS_REMEMBERED)
        self.endings: dict[int, str] = {}
        self.crashes: list[str] = []
        self.hits = 0
        self._owed: dict[str, str] = {}  # This is how each stopped thread is to go on.
        self._stepping: dict[str, list[Point]] = {}  # Those points are out for the step.
        self._recent = deque[Point](maxlen=32)
        self._is_halted = True

    def send(self, payload: str) -> None:
        self.transcript.append(f"-> {payload[:100]}")
        super().send(payload)

    def greet(self) -> "Client":
        super().greet()
        # With SIGINT among these, an interrupt is reported as no signal, and so is unmistakable.
        self.order(f"QProgramSignals:{_EVERY_SIGNAL}")
        return self

    def take_on(self, packet: str) -> int | None:
        """Launch or attach, and return the process id unless that is refused."""
        reply = self(packet)
        if reply.startswith("E"):
            return None
        if reply == "OK":  # In non-stop mode the stop comes later.
            pid = int(packet.partition(";")[2], 16)
        else:
            pid = pid_of(thread := stop_fields(reply)["thread"])
            self._owed[thread] = "c"
        self.processes.add(pid)
        return pid

    def threads(self) -> list[str]:
        threads, reply = [], self("qfThreadInfo")
        while reply.startswith("m"):
            threads += reply[1:].split(",")
            reply = self("qsThreadInfo")
        return threads

    def choose(self, pid: int) -> bool:
        return self(f"Hgp{pid:x}.0") == "OK"

    def go_on(self) -> None:
        # In all-stop mode a step must be asked for again if another thread's stop cut it short.
        owed = self._owed if self.non_stop else dict.fromkeys(self._stepping, "s") | self._owed
        actions = [f"{action}:{thread}" for thread, action in owed.items()]
        self._owed.clear()
        if self.non_stop and actions:
            self.resume(";".join(actions))
        elif not self.non_stop and self._is_halted:
            self.resume(";".join([*actions, "c"]))
            self._is_halted = False

    def serve(self, seconds: float) -> None:
        """Let everything run until the next stop, or for so long."""
        self.go_on()
        if self._stops or self.has_news(seconds):
            self._note(self.next_stop())

    def halt(self, thread: str | None = None) -> bool:
        """Stop everything, or in non-stop mode the thread if any. Return whether that stands."""
        if not (self.non_stop or self._is_halted):
            self.socket.sendall(b"\x03")
            self._note(self.next_stop())
        elif self.non_stop and thread and thread not in self._owed:
            self.order(f"vCont;t:{thread}")
            deadline = time.monotonic() + _PATIENCE_FOR_ONE_THREAD
            while thread not in self._owed and time.monotonic() < deadline:
                self.serve(0.01)
        return not self.non_stop or thread in self._owed

    def place(self, point: Point) -> str:
        """Insert a point in the selected process, and return the reply."""
        if (reply := self(f"Z{point.packet}{point.condition}")) == "OK":
            self.placed.append(point)
            self._recent.append(point)
        return reply

    def clear(self) -> None:
        for pid in self.processes:
            self._remove(pid, self.placed)
        self.placed.clear()

    def _remove(self, pid: int, points) -> None:
        if points and self.choose(pid):
            for point in points:
                self(f"z{point.packet}")

    def _note(self, stop: str) -> None:
        self.transcript.append(f"<- {stop[:140]}")
        self._is_halted = True
        if stop[0] in "WX":
            self._note_ending(stop)
        elif stop[0] == "T":
            self._note_thread(stop)
        else:
            assert stop == "N", f"expected a stop, and got {stop!r}"

    def _note_ending(self, stop: str) -> None:
        pid = int(stop.partition("process:")[2], 16)
        self.endings[pid] = stop[:3]
        self.processes.discard(pid)
        if stop.startswith(_CRASHES):
            self.crashes.append(stop)

    def _note_thread(self, stop: str) -> None:
        fields, number = stop_fields(stop), stop[1:3]
        thread = fields["thread"]
        was_stepping, lifted = thread in self._stepping, self._stepping.pop(thread, [])
        if "exec" not in fields:
            self._put_back(pid_of(thread), lifted)
        self._owed[thread] = "c"
        if _HITS & fields.keys():
            self._note_hit(thread, fields)
        elif _EVENTS & fields.keys():
            self._note_event(fields)
        elif number != "00" and not (number == "05" and was_stepping and self._is_step(thread)):
            self._owed[thread] = f"C{number}"

    def _is_step(self, thread: str) -> bool:
        """A SIGTRAP that a process has sent can arrive in place of the end of a step."""
        self(f"Hg{thread}")
        info = self.binary("qXfer:siginfo:read::0,c")[1:]
        return info[:4] != b"\5\0\0\0" or int.from_bytes(info[8:12], "little", signed=True) > 0

    def _note_hit(self, thread: str, fields: dict[str, str]) -> None:
        """Get past a breakpoint as gdb does, by taking it out for one step."""
        self.hits += 1
        if not (PC in fields and {"swbreak", "hwbreak"} & fields.keys()):
            return
        pc = pc_of(fields)
        if in_the_way := [p for p in self._recent if p.kind < 2 and p.address == pc]:
            self._remove(pid_of(thread), in_the_way)
            self._stepping[thread], self._owed[thread] = in_the_way, "s"
        elif self(f"Hg{thread}") == "OK":
            self._pass_programs_trap(thread, pc)

    def _pass_programs_trap(self, thread: str, pc: int) -> None:
        """The server has moved the PC back to the trap, and kept the signal from the program."""
        code = self(f"m{pc:x},1")
        assert code == _TRAP or code.startswith("E"), f"a hit at {pc:#x}, where there is no point"
        self(f"P{PC}={(pc + 1).to_bytes(8, 'little').hex()}")
        self._owed[thread] = "C05"

    def _put_back(self, pid: int, points: list[Point]) -> None:
        for point in points:
            if point in self.placed and self.choose(pid):
                self(f"Z{point.packet}{point.condition}")

    def _note_event(self, fields: dict[str, str]) -> None:
        if child := fields.get("fork") or fields.get("vfork"):
            self.processes.add(pid_of(child))
            self._owed[child] = "c"
        if "fork" in fields:  # It may have come before the parent's last points were taken out.
            packets = {point.packet for point in self.placed}
            self._remove(pid_of(child), [p for p in self._recent if p.packet not in packets])

    def mechanisms(self, pid: int) -> set[str]:
        """What serves the points that are now in the process."""
        if not self.choose(pid):
            return set()
        rows = re.findall(r"^\w+ +0x(\w+) +(\d+) +(\w+)", self.monitor("points"), re.M)
        placed = {(point.address, point.length) for point in self.placed}
        return {name for at, length, name in rows if (int(at, 16), int(length)) in placed}
