"""Where the pointers that keep blocks alive can be: all that is not heap, and not dead stack."""

from collections.abc import Iterator
from mmap import PROT_READ, PROT_WRITE
from typing import NamedTuple

from stub.targets import Region
from stub.targets.heap.activity import read_words
from stub.targets.spans import holding
from stub.targets.heap.mapped import is_anonymous
from stub.targets.heap.spans import Span, subtract
from stub.targets.heap.survey import Survey

_AT_RANDOM = 25
_MOST_THREADS = 1 << 20
_ORDINARY_DEVICES = (b"/dev/zero", b"/dev/shm/")


class Roots(NamedTuple):
    data: list[Span]
    stacks: list[Span]
    registers: list[int]
    # The red zones and vector registers, where a pointer is more often left over than in use.
    scratch: list[int]


def find_roots(survey: Survey) -> Roots:
    memory, arch = survey.memory, survey.memory.process.arch
    general = arch.register_file.features[0].registers
    vector = [r for r in arch.register_file.registers[len(general) :] if r.size >= arch.word_size]
    registers, scratch = [], []
    stacks: dict[Region, Span] = {}
    for thread in survey.threads:
        registers += read_words(thread, [r.name for r in general if r.size == arch.word_size])
        for value in thread.read_registers(vector):
            scratch += memory.cast(value)
        (sp,) = read_words(thread, [arch.sp.name])
        sp -= sp % arch.word_size
        scratch += memory.words(sp - arch.red_zone, arch.red_zone)
        region = holding(memory.regions, sp)
        if region and _is_own_stack(survey, region, thread.thread_pointer()):
            stacks[region] = min(stacks.get(region, (sp, region.end)), (sp, region.end))
    in_use = {holding(memory.regions, thread.thread_pointer()) for thread in survey.threads}
    for descriptor in _thread_descriptors(survey):
        region = holding(memory.regions, descriptor)
        if region and region not in in_use and _is_own_stack(survey, region, descriptor):
            stacks.setdefault(region, (descriptor, region.end))  # its thread has exited
    main_arena = survey.arenas[0].address
    mallocs = [(segment.start, segment.reserved_end) for segment in survey.blocks.segments]
    mallocs.append((main_arena, main_arena + memory.arena_size))
    data = [(r.start, r.end) for r in memory.regions if r not in stacks and _may_hold_pointers(r)]
    return Roots(subtract(data, mallocs), subtract(stacks.values(), mallocs), registers, scratch)


def _may_hold_pointers(region: Region) -> bool:
    """Reading a device's memory may have effects."""
    device = region.path.startswith(b"/dev/") and not region.path.startswith(_ORDINARY_DEVICES)
    written = region.protection & PROT_WRITE or is_anonymous(region)
    return bool(region.protection & PROT_READ and written and not device)


def _is_own_stack(survey: Survey, region: Region, thread_pointer: int) -> bool:
    """Whether the kernel or pthread_create made it, so that nothing else lies at its low end."""
    memory = survey.memory
    if region.start <= memory.auxv.get(_AT_RANDOM, 0) < region.end:
        return True
    guard = holding(memory.regions, region.start - 1)
    return bool(guard and not guard.protection and region.start <= thread_pointer < region.end)


def _thread_descriptors(survey: Survey) -> Iterator[int]:
    """The `struct pthread` at the top of each stack that is in use or kept for reuse."""
    memory = survey.memory
    names = ("_thread_db_rtld_global__dl_stack_used", "_thread_db_pthread_list")
    used, link, pointer = map(survey.libc.address, (*names, "__nptl_rtld_global"))
    if not (used and link and pointer):
        return
    used_list = memory.peek(pointer) + memory.unpack("III", used)[2]
    link_offset = memory.unpack("III", link)[2]
    # The lists of used, user-supplied and cached stacks follow one another.
    for head in (used_list, used_list + 4 * memory.word_size):
        seen, node = {head, 0}, memory.peek(head)
        while node not in seen and len(seen) < _MOST_THREADS:
            seen.add(node)
            yield node - link_offset
            node = memory.peek(node)
