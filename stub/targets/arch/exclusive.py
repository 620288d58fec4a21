"""Sequences from a load-exclusive to a store-exclusive, which fail if a thread stops inside."""

from collections.abc import Callable, Sequence

from stub.targets.arch.instructions import InstructionSet

_Test = Callable[[bytes], bool]


def is_in_sequence(instructions: Sequence[bytes], is_load: _Test, is_store: _Test) -> bool:
    """Whether the first instruction begins a sequence, or comes before the store that ends one."""
    exclusives = (each for each in instructions if is_load(each) or is_store(each))
    return is_load(instructions[0]) or is_store(next(exclusives, b""))


def sequence_exits(
    instructions: InstructionSet, is_load: _Test, code: bytes, pc: int
) -> list[int] | None:
    """The addresses at which control leaves the sequence that begins `code`, if one does.

    A sequence consists of every instruction on a path from the load to a store. They need not be
    adjacent, because compilers put the code for a failed comparison between them.
    """
    if not is_load(code):
        return None
    successors = _successors(instructions, is_load, code, pc)
    inside = {at for at in successors if instructions.is_store_exclusive(code[at - pc :])}
    while leading := {at for at, to in successors.items() if to & inside} - inside:
        inside |= leading
    return sorted({to for at in inside for to in successors[at]} - inside) or None


def _successors(
    instructions: InstructionSet, is_load: _Test, code: bytes, pc: int
) -> dict[int, set[int]]:
    """Map each instruction to those that can follow it, up to a store, load or indirect jump."""
    successors: dict[int, set[int]] = {}
    pending = {pc}
    while pending:
        at = pending.pop()
        rest = code[at - pc :] if at >= pc else b""
        flow = instructions.flow(rest, at)
        if flow is None or flow.opaque or (at != pc and is_load(rest)):
            continue
        successors[at] = {at + flow.length} if flow.falls_through else set()
        if flow.target is not None:
            successors[at].add(flow.target)
        if not instructions.is_store_exclusive(rest):
            pending |= successors[at] - successors.keys()
    return successors
