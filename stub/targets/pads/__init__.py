"""The jump-pad compiler. It turns bytes into bytes, and touches no process."""

from collections.abc import Mapping, Sequence
from functools import partial

from stub.targets.arch import Architecture
from stub.targets.arch.pads import Site
from stub.targets.arch.pads.listing import Label
from stub.targets.bytecode.decode import Program, decode
from stub.targets.pads import filter_compiler
from stub.targets.pads.collecting import Collecting
from stub.targets.pads.conditions import compile_conditions
from stub.targets.pads.filter_tests import Rule
from stub.targets.pads.frame import Frame
from stub.targets.pads.recorder import REGISTERS_NEEDED
from stub.targets.pads.site import (
    CompiledTest,
    Work,
    compile_test,
    examine_filter,
    pad_site,
)
from stub.targets.pads.site import Filter as Filter
from stub.targets.pads.site import examine_detour as examine_detour
from stub.targets.tracing.plans import Plan

# How many bytes of the program to pass as `code`, unless its mapping ends sooner.
CODE_LENGTH = 64


def examine(arch: Architecture, address: int, code: bytes, conditions: Sequence[Program]) -> Site:
    """A pad that traps if any condition is true or cannot be evaluated, and otherwise goes on."""
    return pad_site(arch, address, code, Work(conditions, partial(compile_conditions, conditions)))


def examine_plan(arch: Architecture, address: int, code: bytes, plan: Plan) -> Site:
    """A pad that collects the frames of the tracepoints at one address."""
    collecting = Collecting(plan)
    work = Work(collecting.programs, collecting.compile, REGISTERS_NEEDED, has_effects=True)
    return pad_site(arch, address, code, work)


def compile_filter(arch: Architecture, table: int, rule: Rule | Mapping[int, Rule]) -> CompiledTest:
    """The test for a call whose rule is known, or for one that must be looked up by its number."""

    def work(frame: Frame, stop: Label) -> None:
        compiler = filter_compiler.FilterCompiler(frame, table)
        if isinstance(rule, Mapping):
            compiler.by_number(rule, stop)
        else:
            compiler.rule(rule, stop)

    return compile_test(arch, filter_compiler.REGISTERS_NEEDED, work)


def examine_recipe(
    arch: Architecture, address: int, code: bytes, recipe: tuple[bytes, ...] | Plan | Filter | None
) -> Site:
    if isinstance(recipe, Filter):
        return examine_filter(arch, code, recipe)
    if isinstance(recipe, Plan):
        return examine_plan(arch, address, code, recipe)
    if recipe is None:
        return examine_detour(arch, address, code)
    return examine(arch, address, code, [decode(each) for each in recipe])
