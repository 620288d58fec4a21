"""The jump-pad compiler. It turns bytes into bytes, and touches no process."""

from collections.abc import Sequence
from functools import partial

from stub.targets.arch import Architecture
from stub.targets.arch.pads import Site
from stub.targets.bytecode.decode import Program, decode
from stub.targets.pads.collecting import Collecting
from stub.targets.pads.conditions import compile_conditions
from stub.targets.pads.recorder import REGISTERS_NEEDED
from stub.targets.pads.site import Work, pad_site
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


def examine_recipe(
    arch: Architecture, address: int, code: bytes, recipe: tuple[bytes, ...] | Plan | None
) -> Site:
    if isinstance(recipe, Plan):
        return examine_plan(arch, address, code, recipe)
    if recipe is None:
        return examine_detour(arch, address, code)
    return examine(arch, address, code, [decode(each) for each in recipe])
