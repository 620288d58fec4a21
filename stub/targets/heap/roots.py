"""Finds where pointers can keep blocks alive: everywhere but the heap and unused stack."""

from collections.abc import Iterator, Sequence
from mmap import PROT_READ, PROT_WRITE
from typing import NamedTuple

from stub.targets.api.target import Thread
from stub.targets.formats.maps import Region
from stub.targets.heap.layout import HeapMemory
from stub.targets.heap.mapped import is_anonymous
from stub.targets.heap.survey import Survey
from stub.targets.loader.memory import AT_RANDOM
from stub.targets.spans import bounds, holding, span, subtract

_THREAD_DESCRIPTIONS = (
    "_thread_db_rtld_global__dl_stack_used",
    "_thread_db_pthread_list",
    "_thread_db_sizeof_pthread",
    "__nptl_rtld_global",
)
_ORDINARY_DEVICES = (b"/dev/zero", b"/dev/shm/")


class Roots(NamedTuple):
    data: list[range]
    stacks: list[range]
    registers: list[int]
    # The red zones and vector registers, where a pointer is more often left over than in use.
    scratch: list[int]


def find_roots(survey: Survey) -> Roots:
    memory = survey.memory
    registers: list[int] = []
    scratch: list[int] = []
    stacks: dict[Region, int] = {}
    for thread in survey.threads:
        registers += general_words(thread)
        sp = stack_pointer(thread)
        scratch += _scratch_words(memory, thread, sp)
        region = holding(memory.regions, sp)
        if region and _is_own_stack(survey, region, thread.thread_pointer()):
            stacks[region] = min(sp, stacks.get(region, sp))
    main_arena = survey.arenas[0].address
    mallocs = [segment.reserved for segment in survey.blocks.segments]
    mallocs.append(span(main_arena, memory.arena_size))
    data = [bounds(r) for r in _written_regions(memory.regions) if r not in stacks]
    return Roots(
        subtract(subtract(data, mallocs), _remains_of_threads(survey)),
        subtract([range(sp, region.end) for region, sp in stacks.items()], mallocs),
        registers,
        scratch,
    )


def general_words(thread: Thread) -> list[int]:
    general = thread.process.arch.register_file.features[0].registers
    return [thread.get(register) for register in general]


def stack_pointer(thread: Thread) -> int:
    return thread.get(thread.process.arch.sp) & -thread.process.arch.word_size


def _scratch_words(memory: HeapMemory, thread: Thread, sp: int) -> Iterator[int]:
    arch = thread.process.arch
    others = arch.register_file.registers[len(arch.register_file.features[0].registers) :]
    for value in thread.read_registers(others):
        yield from memory.cast(value)
    yield from memory.words(sp - arch.red_zone, arch.red_zone)


def _written_regions(regions: Sequence[Region]) -> Iterator[Region]:
    """The regions that the program may have written. Skip devices, as reading may affect them."""
    for region, following in zip(regions, [*regions[1:], *regions[-1:]], strict=True):
        path = region.path
        # The loader protects the start of a file's data once it has filled it in.
        was_writable = following.path == path and following.protection & PROT_WRITE
        written = region.protection & PROT_WRITE or was_writable or is_anonymous(region)
        device = path.startswith(b"/dev/") and not path.startswith(_ORDINARY_DEVICES)
        if region.protection & PROT_READ and written and not device:
            yield region


def _is_own_stack(survey: Survey, region: Region, thread_pointer: int) -> bool:
    """Whether the kernel or pthread_create made it, so that nothing else lies at its low end."""
    memory = survey.memory
    if memory.auxv.get(AT_RANDOM, 0) in bounds(region):
        return True
    guard = holding(memory.regions, region.start - 1)
    # gcore calls every mapping readable, guards too.
    guarded = guard is not None and is_anonymous(guard) and not guard.protection & ~PROT_READ
    return guarded and thread_pointer in bounds(region)


def _remains_of_threads(survey: Survey) -> Iterator[range]:
    """The stacks of threads that have exited, which glibc keeps for a join or for reuse."""
    memory = survey.memory
    used, link, size, pointer = map(survey.libc.address, _THREAD_DESCRIPTIONS)
    if not (used and link and size and pointer):
        return
    alive = {holding(memory.regions, thread.thread_pointer()) for thread in survey.threads}
    used_list = memory.peek(pointer) + memory.unpack("III", used)[2]
    # The lists of used, user-supplied and cached stacks follow one another.
    cached_list = used_list + 4 * memory.word_size
    for head in (used_list, cached_list):
        for node in _list_nodes(memory, head):
            descriptor = node - memory.unpack("III", link)[2]
            region = holding(memory.regions, descriptor)
            if region and region not in alive and _is_own_stack(survey, region, descriptor):
                alive.add(region)
                yield range(region.start, descriptor)
                if head == cached_list:  # its result has been taken, and only its dtv is kept
                    yield span(descriptor, memory.unpack("I", size)[0])[memory.header_size :]


def _list_nodes(memory: HeapMemory, head: int) -> Iterator[int]:
    seen, node = {head, 0}, memory.peek(head)
    while node not in seen:
        seen.add(node)
        yield node
        node = memory.peek(node)
