"""A stopped thread's registers as numbers."""

from collections.abc import Sequence

from stub.targets import Thread


def read_words(thread: Thread, names: Sequence[str]) -> list[int]:
    """The values of those of the named registers that this CPU has."""
    by_name = thread.process.arch.register_file.by_name
    values = thread.read_registers([by_name[name] for name in names if name in by_name])
    return [int.from_bytes(value, thread.process.arch.byte_order) for value in values]


def general_words(thread: Thread) -> list[int]:
    general = thread.process.arch.register_file.features[0].registers
    return read_words(thread, [register.name for register in general])


def stack_pointer(thread: Thread) -> int:
    arch = thread.process.arch
    return read_words(thread, [arch.sp.name])[0] & -arch.word_size
