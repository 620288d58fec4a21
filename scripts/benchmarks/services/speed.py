"""A service's requests a second, by itself or with gdb attached and points set."""

import os
import re
import shlex
import signal
import time
from dataclasses import dataclass

from ..processes import Failed, background, gdb_command
from ..rig import Rig
from ..scenario import INSIDE_GDB
from .catalogue import Service
from .instance import Instance, await_answers, loaded
from .points import Placing, Points
from .users import as_user_without_perf

WARM_UP = 0.5  # seconds after `continue` that are left out
WINDOW, QUICK_WINDOW = 0.5, 0.2  # seconds that are measured
PATIENCE = 60  # seconds for a whole debugging session
# Ends the `continue`. Unlike SIGINT, it cannot harm the service if a server lets it through.
TIME_IS_UP = signal.SIGWINCH


@dataclass(frozen=True)
class Undebugged:
    service: Service
    as_user: bool = False

    def instance(self, rig: Rig) -> Instance:
        return rig.keep(self, lambda: loaded(self.service, rig, self.as_user))

    def __call__(self, rig: Rig, server: str) -> float:
        instance = self.instance(rig)
        await_answers(instance.load)
        return instance.speed(window(rig))


@dataclass(frozen=True)
class Debugged:
    undebugged: Undebugged  # whose instance it shares
    place: Placing

    def __call__(self, rig: Rig, server: str) -> float:
        instance = self.undebugged.instance(rig)
        points = self.place(instance)
        user = as_user_without_perf(rig) if self.undebugged.as_user else ()
        commands = session([*user, server], instance.pid, points)
        with background(gdb_command(rig.gdb, commands, rig.work), PATIENCE) as gdb:
            gdb.await_line("RUNNING", "did not get the service running")
            time.sleep(WARM_UP)
            speed = instance.speed(window(rig))
            os.kill(instance.pid, TIME_IS_UP)
            output = gdb.finish()
        check_inserted(points, output)
        if points.traces:
            check_frames(output, speed * window(rig))
        await_answers(instance.load)
        return speed


def window(rig: Rig) -> float:
    return QUICK_WINDOW if rig.quick else WINDOW


def session(server: list[str], pid: int, points: Points) -> list[str]:
    return [
        f"source {INSIDE_GDB}",
        "set sysroot /",
        "set debug-file-directory",
        "set auto-solib-add off",
        "set breakpoint condition-evaluation target",
        f"exec-file {os.readlink(f'/proc/{pid}/exe')}",
        "handle all nostop noprint pass",
        f"handle {TIME_IS_UP.name} stop print nopass",
        # Over a pipe, because packets over TCP would be counted as requests.
        f"target remote | exec {shlex.join([*server, '--once', '--attach', '-', str(pid)])}",
        "set debug remote 1",
        *points.commands,
        f"python run_until_signal({TIME_IS_UP.name!r})",
        *points.afterwards,
        "delete",
        "detach",
    ]


def check_inserted(points: Points, output: str) -> None:
    exchanges = re.findall(r"Sending packet: \$(\S+).*?Packet received: (\S*)", output, re.DOTALL)
    accepted = [packet for packet, reply in exchanges if reply == "OK"]
    for wanted in points.packets:
        if not any(re.match(wanted, packet) for packet in accepted):
            raise Failed(f"the server accepted no packet like {wanted}")


def check_frames(output: str, requests: float) -> None:
    frames = int(re.search(r"^FRAMES (\d+)$", output, re.MULTILINE)[1])
    if frames < max(requests, 1):
        raise Failed(f"{frames} trace frames are too few for {requests:.0f} requests")
