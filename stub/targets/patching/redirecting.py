"""Applying and reverting patches. Every check comes before the first change."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from stub.targets import TargetError
from stub.targets.api.target import Process
from stub.targets.loader.memory import Memory
from stub.targets.patching import Choice, Stopped, loading
from stub.targets.patching.ledger import Ledger, Redirection, read_ledger, write_ledger
from stub.targets.patching.objects import Function, find_functions, open_object
from stub.targets.patching.occupancy import Code, check_vacant, code_of
from stub.targets.spans import common, span

_LONGEST_JUMP = 32


def apply(stopped: Stopped, path: bytes, choices: Sequence[Choice]) -> list[Function]:
    """Redirect the chosen functions to the library at `path`, and return the old ones."""
    process = stopped.process
    path = os.path.abspath(path)  # the loader would search for a bare name
    ledger = read_ledger(process.regions(), process.read_memory)
    loading.check_not_replaced(process, path)
    with open_object(process, path) as fix:
        fix.check_loadable(process.arch)
        offered, image = fix.functions({choice.name for choice in choices}), fix.constant_segments()
    runtime = loading.find_runtime(Memory(process))
    olds = list(dict.fromkeys(find_functions(process, choices, ledger.libraries)))
    news = [_replacement(old.name, offered, fix.path) for old in olds]
    kept = tuple(patch for patch in ledger.patches if patch.is_in_place(process.read_memory))
    for index, old in enumerate(olds):
        _check_patchable(process, old, kept, olds[:index])
    check_vacant(stopped, [code for old in olds for code in code_of(f"'{old.name}'", old.extents)])

    bias = loading.load(stopped, runtime, path, image)
    ledger = Ledger(kept, tuple(dict.fromkeys((*ledger.libraries, bias))))
    write_ledger(stopped, ledger)
    with ExitStack() as undo:
        pairs = zip(olds, news, strict=True)
        patches = [_prepare(stopped, old, new.moved(bias), undo) for old, new in pairs]
        # The record goes first, so that no jump is ever without one.
        write_ledger(stopped, ledger._replace(patches=(*kept, *patches)))
        undo.callback(write_ledger, stopped, ledger)
        for patch in patches:
            _overwrite(stopped, patch.address, patch.code, undo)
        undo.pop_all()
    return olds


def revert(stopped: Stopped, choices: Sequence[Choice]) -> list[Redirection]:
    """Undo the chosen patches. The library stays loaded, as the program may point into it."""
    process = stopped.process
    ledger = read_ledger(process.regions(), process.read_memory)
    chosen = list(dict.fromkeys(_applied(choice, ledger) for choice in choices))
    in_place = [patch for patch in chosen if patch.is_in_place(process.read_memory)]
    if in_place:
        check_vacant(stopped, [code for patch in in_place for code in _new_code(patch)])
    with ExitStack() as undo:
        for patch in in_place:
            _overwrite(stopped, patch.address, patch.original, undo)
        others = tuple(patch for patch in ledger.patches if patch not in chosen)
        write_ledger(stopped, ledger._replace(patches=others))
        undo.pop_all()
    for patch in in_place:
        if patch.trampoline:
            stopped.unmap_code(patch.trampoline)
    return chosen


def _replacement(name: str, offered: Sequence[Function], path: str) -> Function:
    found = [function for function in offered if function.name == name]
    if not found:
        raise TargetError(f"{path} has no function '{name}'")
    if len(found) > 1:
        raise TargetError(f"'{name}' is ambiguous: {path} has {len(found)} functions of that name")
    if found[0].is_resolver:
        raise TargetError(f"'{name}' in {path} is an indirect function (ifunc)")
    return found[0]


def _check_patchable(
    process: Process, old: Function, applied: Sequence[Redirection], others: Sequence[Function]
) -> None:
    if old.is_resolver:
        raise TargetError(f"'{old.name}' is an indirect function (ifunc): name the one it chooses")
    for patch in applied:
        if common(patch.overwritten, old.body):
            raise TargetError(f"'{old.name}' is patched already: revert '{patch.function}' first")
    for other in others:
        if common(other.body, old.body):
            raise TargetError(f"'{other.name}' and '{old.name}' are the same code")
    needed = len(_entry_code(process, old, old.body.start))
    if len(old.body) < needed:
        raise TargetError(
            f"'{old.name}' is too short to hold a jump: it has {len(old.body)} bytes, "
            f"and needs {needed}"
        )


def _entry_code(process: Process, old: Function, target: int) -> bytes:
    linkage = process.arch.linkage
    landing = linkage.landing(process.read_memory(old.body.start, _LONGEST_JUMP))
    return landing + linkage.jump(old.body.start + len(landing), target)


def _prepare(stopped: Stopped, old: Function, new: Function, undo: ExitStack) -> Redirection:
    process, linkage = stopped.process, stopped.process.arch.linkage
    if new.body == old.body:
        raise TargetError(f"'{old.name}' would be redirected to itself")
    code, trampoline = _entry_code(process, old, new.body.start), 0
    if len(code) > len(old.body):
        trampoline = stopped.map_code(old.body.start, linkage.near_reach - _LONGEST_JUMP)
        undo.callback(stopped.unmap_code, trampoline)
        stopped.write_memory(trampoline, linkage.jump(trampoline, new.body.start))
        code = _entry_code(process, old, trampoline)
    original = Memory(process).read(old.body.start, len(code))
    return Redirection(old.name, new.path, old.body.start, original, code, new.extents, trampoline)


def _overwrite(stopped: Stopped, address: int, code: bytes, undo: ExitStack) -> None:
    before = Memory(stopped.process).read(address, len(code))
    stopped.write_memory(address, code)
    undo.callback(stopped.write_memory, address, before)


def _applied(choice: Choice, ledger: Ledger) -> Redirection:
    found = [patch for patch in ledger.patches if choice.matches(patch.function, patch.address)]
    if not found:
        raise TargetError(f"'{choice}' is not patched")
    if len(found) > 1:
        names = ", ".join(str(Choice(patch.function, patch.address)) for patch in found)
        raise TargetError(f"'{choice}' is ambiguous. Name one of: {names}")
    return found[0]


def _new_code(patch: Redirection) -> list[Code]:
    trampolines = [span(patch.trampoline, _LONGEST_JUMP)] if patch.trampoline else []
    jumps = [patch.overwritten, *trampolines]
    name = f"the new '{patch.function}'"
    return code_of(f"the jump to {name}", jumps) + code_of(name, patch.replacement)
