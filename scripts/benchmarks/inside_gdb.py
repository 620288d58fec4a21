"""Sourced by gdb: the clock, and the words that a scenario's checks are written in."""

import time
from pathlib import Path

import gdb


def start_clock() -> None:
    global started
    started = time.perf_counter()


def stop_clock() -> None:
    print(f"FIGURE seconds {time.perf_counter() - started}")


def report_peak_memory(server: int) -> None:
    """Print the peak size of the server, or of a process it forked if that is larger."""
    children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
    pids = {server, *map(int, children)} - {gdb.selected_inferior().pid}
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    peaks = [int(text.split("VmHWM:")[1].split()[0]) for text in statuses if "VmHWM:" in text]
    print(f"FIGURE peak_bytes {1024 * max(peaks)}")


def expect(expression: str, wanted: object) -> None:
    found = eval(expression)
    if found != wanted:
        raise gdb.GdbError(f"{expression} is {found!r}, not {wanted!r}")


def value(expression: str) -> int:
    return int(gdb.parse_and_eval(expression))


def function() -> str:
    return gdb.selected_frame().name()


def threads() -> int:
    return len(gdb.selected_inferior().threads())


def hits() -> int:
    """Return the hits of the breakpoint, watchpoint or catchpoint that was set last."""
    return max(gdb.breakpoints(), key=lambda point: point.number).hit_count


def frames_created() -> int:
    status = gdb.execute("maint packet qTStatus", to_string=True)
    return int(status.split("tcreated:")[1].split(";")[0], 16)


def ignore_hits() -> None:
    """Let gdb hear of each hit of the last point, and go on at once."""
    max(gdb.breakpoints(), key=lambda point: point.number).ignore_count = 2**31 - 1


def silence_points() -> None:
    """Printing a large watched value takes gdb seconds, whichever the server."""
    for point in gdb.breakpoints():
        point.silent = True


def run_until_signal(name: str) -> None:
    """Continue, and say so. Nothing but the signal may stop the program."""
    stops = []

    def announce(event: gdb.ContinueEvent) -> None:
        gdb.events.cont.disconnect(announce)
        print("\nRUNNING", flush=True)

    gdb.events.cont.connect(announce)
    gdb.events.stop.connect(stops.append)
    gdb.execute("continue")
    gdb.execute("set debug remote 0")
    signals = [getattr(stop, "stop_signal", "a point") for stop in stops]
    if signals != [name]:
        raise gdb.GdbError(f"the program was stopped by {signals}, not by {name}")


def steps_to(address: int) -> int:
    """Step at least once, until the program is at an address, and return how often."""
    steps = 0
    while not steps or value("$pc") != address:
        gdb.execute("stepi", to_string=True)
        steps += 1
    return steps
