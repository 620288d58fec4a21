"""The points to set in a service, none of which should ever stop it."""

import platform
import re
from collections.abc import Callable
from typing import NamedTuple

from ..processes import Failed
from .instance import Instance

# Debian's programs have no debug information, so conditions and actions use a register.
ARGUMENT = {"x86_64": "$rdi", "aarch64": "$x0", "riscv64": "$a0"}.get(platform.machine())


class Points(NamedTuple):
    commands: list[str]
    packets: list[str]  # how those begin that gdb must send, and the server accept
    afterwards: tuple[str, ...] = ()  # commands that check more, once the service has stopped
    traces: bool = False


Placing = Callable[[Instance], Points]


def fifty_breaks(instance: Instance) -> Points:
    is_cold = re.compile(instance.service.cold).fullmatch
    cold = sorted({address for name, address in instance.symbols.items() if is_cold(name)})
    if len(cold) < 50:
        raise Failed(f"only {len(cold)} functions match {instance.service.cold}")
    spread = [cold[index * len(cold) // 50] for index in range(50)]
    return Points([f"break *{each:#x}" for each in spread], [f"Z0,{each:x}," for each in spread])


def watch(address: int, size: int) -> Points:
    return Points([f"watch *(char (*)[{size}]) {address:#x}"], [f"Z2,{address:x},{size:x}#"])


def small_watch(instance: Instance) -> Points:
    return watch(instance.quiet, 8)


def large_watch(instance: Instance) -> Points:
    return watch(instance.quiet, 256)


def busy_page_watch(instance: Instance) -> Points:
    """Redis's `server` begins with its ids and its command line, and goes on with counters."""
    return watch(instance.address("server"), 40)


def false_condition(instance: Instance) -> Points:
    address = instance.address(instance.service.hot)
    return Points(
        [f"break *{address:#x} if {ARGUMENT} == -12345"],
        [rf"Z0,{address:x},\w+;X"],  # with bytecode
        # The function is in use if the breakpoint is hit without its condition.
        afterwards=("condition $bpnum", "continue", "python expect('hits()', 1)"),
    )


def tracepoint(instance: Instance) -> Points:
    address = instance.address(instance.service.per_request)
    settings = ["set circular-trace-buffer on", f"set default-collect {ARGUMENT}"]
    afterwards = ("tstop", "python print('FRAMES', frames_created())")
    return Points([*settings, f"trace *{address:#x}", "tstart"], ["QTStart"], afterwards, True)
