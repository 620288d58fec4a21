"""The memory that x86 instructions touch."""

from stub.targets.arch.instructions import Access, PlainStore, RegisterReader


class X86Instructions:
    """Every instruction counts as unknown."""

    max_length = 15

    def __init__(self, word_size: int) -> None:
        self._word_size = word_size

    def accesses(self, code: bytes, pc: int, read: RegisterReader) -> list[Access] | None:
        return None

    def plain_store(self, code: bytes, pc: int, read: RegisterReader) -> PlainStore | None:
        return None

    def past_write(self, code: bytes, pc: int, read: RegisterReader, span: range) -> Access | None:
        return None
