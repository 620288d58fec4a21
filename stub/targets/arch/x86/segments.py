"""Where the fs and gs segments start. The other segments start at 0."""

from stub.targets.arch.instructions import RegisterReader
from stub.targets.arch.x86.registers import TLS_ENTRY_SIZE, TLS_REGSET
from stub.targets.bits import field, low_bits

_IN_LDT = 1 << 2
_TLS_ENTRIES = tuple(f"i386_tls_gdt_{n}" for n in range(TLS_REGSET.size // TLS_ENTRY_SIZE))


def linear_address(segment: str, word_size: int, offset: int, read: RegisterReader) -> int | None:
    """The address of an offset in a segment, or None if the segment's base is unknown."""
    base = read(f"{segment}_base") if word_size == 8 else _descriptor_base(read(segment), read)
    return None if base is None else low_bits(base + offset, 8 * word_size)


def _descriptor_base(selector: int, read: RegisterReader) -> int | None:
    """ptrace does not show the LDT. In the GDT, only a thread's TLS entries have a base."""
    if selector & _IN_LDT or not field(selector, 15, 3):  # A null selector faults.
        return None
    bases = {field(entry, 31, 0): field(entry, 63, 32) for entry in map(read, _TLS_ENTRIES)}
    return bases.get(field(selector, 15, 3), 0)
