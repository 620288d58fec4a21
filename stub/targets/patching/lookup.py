"""From the names that a user gives to the functions of a process."""

import os
from collections.abc import Collection, Iterator, Sequence
from mmap import PROT_EXEC

from stub.targets import TargetError
from stub.targets.api.target import Process
from stub.targets.loader.libraries import Library, first_export, loaded_files
from stub.targets.loader.memory import Memory
from stub.targets.patching.choices import Choice
from stub.targets.patching.objects import Function, open_object
from stub.targets.spans import allows, holding, span


def find_functions(
    process: Process, choices: Sequence[Choice], fixes: Collection[int]
) -> list[Function]:
    """Search every namespace, but not the libraries whose load bias is in `fixes`."""
    memory, names = Memory(process), {choice.name for choice in choices}
    files = (file for file in loaded_files(memory) if file.base not in fixes)
    # The loader is listed in each namespace, but loaded once.
    found = {each for file in files for each in _definitions(memory, file, names)}
    return [_choose(choice, sorted(found, key=lambda f: f.body.start)) for choice in choices]


def _definitions(memory: Memory, file: Library, names: Collection[str]) -> Iterator[Function]:
    regions = memory.process.regions()
    region = holding(regions, file.dynamic)
    if region is None or not region.path.startswith(b"/"):
        return  # the vDSO
    try:
        with open_object(memory.process, region.path) as on_disk:
            yield from (function.moved(file.base) for function in on_disk.functions(names))
    except TargetError:  # an upgrade has replaced the file, say
        for name in names:
            found = first_export(memory, [file], name)
            if found and allows(regions, body := span(*found[1]), PROT_EXEC):
                yield Function(name, os.fsdecode(region.path), body)


def _choose(choice: Choice, functions: Sequence[Function]) -> Function:
    found = [each for each in functions if choice.matches(each.name, each.body.start)]
    if not found:
        raise TargetError(
            f"the process has no function '{choice}'. It may be inlined or stripped, "
            "and a C++ name must be given mangled"
        )
    if len(found) > 1:
        rows = "".join(f"\n  {f.name}@{f.body.start:#x} in {f.path}" for f in found)
        raise TargetError(f"'{choice}' is ambiguous. Name one of:{rows}")
    return found[0]
