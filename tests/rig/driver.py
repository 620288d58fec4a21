"""A cheap stand-in for gdb that keeps every mechanism busy on the subject."""

import re
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from tests.rig.machine import CPU
from tests.rig.protocol import GDB_18, RawClient, hexed, stop_fields

PC = "10" if CPU == "x86_64" else "20"
EVERY_SIGNAL = ";".join(f"{number:x}" for number in range(1, 0x4F) if number != 5)
_WITHOUT_FORKS = re.sub(r"v?fork-events\+;", "", GDB_18)
_GUARDED = 256


def never(address):
    """A condition that reads the word at an address, which must hold zero."""
    return f";Xb,25{address:016x}1a27"


def pc_of(fields):
    return int.from_bytes(bytes.fromhex(fields[PC]), "little")


def quiet_points(symbols):
    """Points that make work for every mechanism, and never stop the program."""
    zero = symbols["untouched_word"]
    looping = f";X10,25{zero:016x}1a200000220027"  # no pad takes a backward jump
    return [
        f"2,{zero:x},8",
        f"2,{symbols['page'] + _GUARDED:x},{_GUARDED:x}",
        f"0,{symbols['hot']:x},1{never(zero)}",
        *(f"0,{symbols[f'stage{n}']:x},1{looping if n % 2 else never(zero)}" for n in range(6)),
    ]


def stopping_points(symbols):
    return [
        f"2,{symbols['word']:x},8",
        f"2,{symbols['page']:x},{_GUARDED:x}",
        f"0,{symbols['hot']:x},1{never(symbols['untouched_word'])}",
        *(f"{int(n == 0)},{symbols[f'stage{n}']:x},1" for n in range(6)),
    ]


class Driver(RawClient):
    def __init__(self, port, non_stop=False, sees_forks=False, sees_signals=False):
        super().__init__(port)
        self.non_stop = non_stop
        self.inserted = []
        self._resting = []  # points that are out, so that a thread can get past
        self._stops = deque()
        self._offer = GDB_18 if sees_forks else _WITHOUT_FORKS
        self._passed = "" if sees_signals else EVERY_SIGNAL

    def greet(self):
        self(f"qSupported:{self._offer}")
        self.order("QStartNoAckMode")
        self.acknowledges = False
        self.order("!", f"QPassSignals:{self._passed}", f"QNonStop:{self.non_stop:d}")
        return self

    def order(self, *packets):
        for packet in packets:
            assert (reply := self(packet)) == "OK", f"{packet} got {reply!r}"

    def attach(self, pid):
        reply = self(f"vAttach;{pid:x}")
        assert reply[:1] in ("T", "O"), reply
        if self.non_stop:
            self._stops.appendleft(self.next_stop())
        self.select(pid)

    def detach(self):
        """From the process, and from any child whose birth was reported too late for an answer."""
        while pids := re.findall(r"p(\w+)\.", self("qfThreadInfo")):
            self(f"D;{pids[0]}")

    def select(self, pid):
        self.pid = pid
        self.order(f"Hgp{pid:x}.0")

    def insert(self, points):
        for point in points:
            self.order(f"Z{point}")
            self.inserted.append(point)

    def start_tracing(self, symbols):
        site = f"1:{symbols['traced']:x}"
        self.order("QTinit", f"QTDP:{site}:E:0:0-", f"QTDP:-{site}:M-1,{symbols['word']:x},8")
        self.order("QTBuffer:circular:1", "QTStart")

    def resume(self, actions="c"):
        (self.order if self.non_stop else self.send)(f"vCont;{actions}")

    def next_stop(self):
        if not self.non_stop:
            return self.reply()
        if not self._stops:
            self._stops.append(self.notification().removeprefix("Stop:"))
            self._stops.extend(iter(lambda: self("vStopped"), "OK"))
        return self._stops.popleft()

    def monitor(self, command):
        """What the command prints, whether or not it fails."""
        self.send(f"qRcmd,{hexed(command)}")
        text = ""
        while (reply := self.reply()) not in ("OK", "E01"):
            text += bytes.fromhex(reply[1:]).decode()
        return text

    def keep_going(self, random, stops=-1):
        """Resume, and answer so many stops. Return the reply that tells of an exit or exec."""
        if not self._stops:
            self.resume()
        while stops:
            stop = self.next_stop()
            if stop.endswith(f";process:{self.pid:x}") or "exec:" in stop:
                return stop
            stops -= 1
            actions = self._actions_after(stop, random) if stop.startswith("T") else ""
            if stops and not self.non_stop:
                self.resume(actions + "c")
            elif stops and actions:
                self.resume(actions.rstrip(";"))
        return None

    def run_until(self, wait, stop):
        """In all-stop, with no points: go on from a stop, pass signals, and halt after `wait`."""
        with ThreadPoolExecutor(1) as pool:
            waited = pool.submit(wait)
            waited.add_done_callback(lambda _: self.socket.sendall(b"\x03"))
            while not stop.startswith(("T02", "E")):  # an error: the program has ended
                signalled = stop.startswith("T") and stop[1:3] not in ("00", "05")
                passing = f"C{stop[1:3]}:{stop_fields(stop)['thread']};" if signalled else ""
                stop = self(f"vCont;{passing}c")
            waited.result()

    def _actions_after(self, stop, random):
        """Errors are let pass, for the program may be ending."""
        fields = stop_fields(stop)
        thread = fields["thread"]
        if child := fields.get("fork") or fields.get("vfork"):
            self(f"D;{child[1:].partition('.')[0]}")
        elif stop[1:3] not in ("00", "05"):
            return f"C{stop[1:3]}:{thread};"
        elif PC in fields:
            self._make_way(int(fields["watch"], 16) if "watch" in fields else pc_of(fields), random)
        return f"{'s' if random.random() < 0.2 else 'c'}:{thread};"

    def _make_way(self, address, random):
        if len(self._resting) > random.randrange(3):
            self.inserted.append(self._resting.pop(0))
            self(f"Z{self.inserted[-1]}")
        for point in self.inserted:
            start, length = (int(part, 16) for part in re.split("[,;]", point)[1:3])
            if start <= address < start + length and ";" not in point:
                self(f"z{point}")
                self.inserted.remove(point)
                self._resting.append(point)
                return
