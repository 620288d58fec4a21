"""A stopped thread's registers as numbers."""

from stub.targets.api.target import Thread


def general_words(thread: Thread) -> list[int]:
    general = thread.process.arch.register_file.features[0].registers
    return [thread.get(register) for register in general]


def stack_pointer(thread: Thread) -> int:
    arch = thread.process.arch
    return thread.get(arch.sp) & -arch.word_size
