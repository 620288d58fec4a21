"""Whether any thread is in some code, or may come back to it.

Nothing is unwound, since that misses frames wherever the tables are absent or wrong. Any word in
a thread's registers or live stack that points into the code counts, so a stale one counts too.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.target import Process, Thread
from stub.targets.loader.memory import Memory
from stub.targets.patching import Stopped
from stub.targets.spans import bounds, holding, span

_LARGEST_STACK = 256 << 20
_SMALLEST_SIGNAL_STACK = 2048
_SS_FLAGS = 0x7FFFFFFE  # the bits that are clear in `ss_flags` for a stack in use


class Code(NamedTuple):
    label: str
    extent: range
    # Whether it starts a function. That address on a stack is a pointer, and not a return address.
    is_entry: bool


def code_of(label: str, extents: Sequence[range]) -> list[Code]:
    """Label a function's extents, of which the first is its body and the rest are its parts."""
    return [Code(label, extent, index == 0) for index, extent in enumerate(extents)]


def check_vacant(stopped: Stopped, codes: Sequence[Code]) -> None:
    """Raise TargetError, naming a thread, unless all the code is out of use."""
    process = stopped.process
    arch, mask = process.arch, process.arch.linkage.address_mask
    for thread in stopped.threads:
        pc = thread.get(arch.pc)
        for code in codes:
            if pc in code.extent:
                raise TargetError(f"{_describe(thread)} is inside {code.label}, at {pc:#x}")
    returns = {_return_addresses(process, code): code.label for code in codes}
    hull = range(min(each.start for each in returns), max(each.stop for each in returns))
    for thread in stopped.threads:
        suspects = (w & mask for words in _words(thread) for w in words if w & mask in hull)
        for word, (addresses, label) in product(suspects, returns.items()):
            if word in addresses:
                raise TargetError(
                    f"{_describe(thread)} has {label} on its stack: it may return to {word:#x}. "
                    "If its backtrace disagrees, that address is left from an earlier call"
                )


def _describe(thread: Thread) -> str:
    name = thread.name_and_core()[0].decode(errors="replace")
    return f'thread {thread.id.pid}.{thread.id.tid} "{name}"'


def _return_addresses(process: Process, code: Code) -> range:
    """Where calls from the code can return. The address past its end counts only after a call."""
    instructions, extent = process.arch.instructions, code.extent
    first = extent.start + 1 if code.is_entry else extent.start
    for length in range(1, min(instructions.max_length, len(extent)) + 1):
        start = extent.stop - length
        flow = instructions.flow(process.read_memory(start, length), start)
        if flow and flow.length == length and flow.falls_through and (flow.opaque or flow.target):
            return range(first, extent.stop + 1)  # it may end with a call
    return range(first, extent.stop)


def _words(thread: Thread) -> Iterator[Sequence[int]]:
    process = thread.process
    yield [thread.get(register) for register in process.arch.expedited]
    sp, homes = thread.get(process.arch.sp), _home_stacks(thread)
    home = next((each for each in homes if sp in each), None)
    region = holding(process.regions(), sp)
    live = range(sp, home.stop if home else region.end if region else sp)
    words = _read(thread, live)
    yield words
    # A thread on another stack has left frames of unknown depth on its own, so read all of that.
    if home is None or _is_signal_stack(words, live):
        yield from (_read(thread, each) for each in homes)


def _home_stacks(thread: Thread) -> list[range]:
    """A thread library puts the thread's own data at the top of the stack that it is given."""
    regions, pointer = thread.process.regions(), thread.thread_pointer()
    homes = [range(region.start, pointer)] if (region := holding(regions, pointer)) else []
    if thread.id.tid == thread.id.pid:
        homes += [bounds(each) for each in regions if each.path == b"[stack]"]
    return homes


def _is_signal_stack(words: Sequence[int], live: range) -> bool:
    """Whether a signal frame describes a stack that is in use, within the thread's own."""
    return any(
        size >= _SMALLEST_SIGNAL_STACK
        and not flags & _SS_FLAGS
        and live.start - _LARGEST_STACK < base <= live.start
        and base + size in live
        for base, flags, size in zip(words, words[1:], words[2:], strict=False)
    )


def _read(thread: Thread, addresses: range) -> Sequence[int]:
    if len(addresses) > _LARGEST_STACK:
        limit = _LARGEST_STACK >> 20
        raise TargetError(f"the stack of {_describe(thread)} is too large to check: {limit} MiB")
    memory = Memory(thread.process)
    aligned = span(addresses.start & -memory.word_size, len(addresses))
    return memory.unpack(f"{len(aligned) // memory.word_size}W", aligned.start)
