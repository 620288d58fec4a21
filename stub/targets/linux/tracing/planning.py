"""Decides whether a pad can do all that some tracepoints ask, and writes its recipe."""

from collections.abc import Sequence
from dataclasses import dataclass

from stub.targets.arch import Architecture
from stub.targets.arch.pads import NoPad, Site
from stub.targets.bytecode.decode import decode
from stub.targets.bytecode.opcodes import VARIABLES
from stub.targets.linux.tracing.ring import Ring
from stub.targets.tracing import Tally, Tracepoint
from stub.targets.tracing.experiment import Experiment
from stub.targets.tracing.frames import WORD, general_registers
from stub.targets.tracing.plans import Plan, Task


@dataclass(frozen=True, slots=True)
class TraceRecipe:
    plan: Plan

    def examine(self, arch: Architecture, address: int, code: bytes) -> Site:
        from stub.targets.pads import examine_plan

        return examine_plan(arch, address, code, self.plan)


def check_fit_for_pad(
    tracepoints: Sequence[Tracepoint], experiment: Experiment, arch: Architecture
) -> None:
    if arch.word_size != WORD:
        raise NoPad(f"there are no pads for {arch.gdb_name} programs")
    for tracepoint in tracepoints:
        if tracepoint.step_count:
            raise NoPad("it has a while-stepping action")
        others = tracepoint.at_hit.registers >> len(general_registers(arch))
        if others and tracepoint.fast_length is None:
            raise NoPad("it collects more than the general registers; ftrace leaves the rest out")
    used = _variables(tracepoints)
    if any(v.is_clock and number in used for number, v in experiment.variables.items()):
        raise NoPad("it reads $trace_timestamp")


def recipe(tracepoints: Sequence[Tracepoint], experiment: Experiment, ring: Ring) -> TraceRecipe:
    def cell(tally: Tally, owner: int | Tracepoint) -> int:
        return ring.cell((tally, owner), experiment.counts[tally, owner])

    def task(each: Tracepoint) -> Task:
        work = each.condition, bool(each.at_hit.registers), each.at_hit.expressions, each.pass_count
        return Task(each.number, *work, cell(Tally.HITS, each), cell(Tally.BYTES, each))

    tasks = tuple(map(task, tracepoints))
    variables = tuple((number, cell(Tally.VARIABLE, number)) for number in _variables(tracepoints))
    return TraceRecipe(Plan(ring.address, tasks, variables))


def _variables(tracepoints: Sequence[Tracepoint]) -> list[int]:
    codes = (code for t in tracepoints for code in (t.condition, *t.at_hit.expressions) if code)
    instructions = (each for code in codes for each in decode(code, tracing=True).instructions)
    return sorted({each.operand for each in instructions if each.op in VARIABLES})
