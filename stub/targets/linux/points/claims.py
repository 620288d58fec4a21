"""What a thread asks to have opened before it runs."""

from mmap import PROT_READ, PROT_WRITE
from typing import NamedTuple

READS, UPDATES = PROT_READ, PROT_READ | PROT_WRITE
# More than any page right: the mapping itself changes, so nothing of ours may stay in it.
REMAPS = 0x10
# To run the instruction that is under a trap or a jump.
PASSES = 0x20


class Claim(NamedTuple):
    """Memory that a thread is about to use, and the rights that it needs there."""

    span: range
    rights: int
