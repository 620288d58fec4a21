"""The layout of a pad: its work, the copies, the jump back, and out of the way, the stop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from stub.targets.arch import Architecture
from stub.targets.arch.pads import NoPad, Pad, Site
from stub.targets.bytecode.decode import Program
from stub.targets.pads.backend import Backend, Emitter
from stub.targets.pads.frame import Frame
from stub.targets.pads.listing import Label, Listing, aligned, overlap


class Work(Protocol):
    """What a pad does before it runs the program's instructions."""

    programs: Sequence[Program]
    # How many of the emitter's last slots it keeps for itself.
    spare_registers: int
    # Whether it must not be done twice for one pass.
    has_effects: bool

    def compile(
        self,
        listing: Listing,
        emitter: Emitter,
        frame: Frame,
        jump: Callable[[Label], None],
        stop: Label,
    ) -> None:
        """Fall through to go on with the program, or go to `stop` to leave the pass to the stub."""


@dataclass
class _Site:
    listing: Listing
    backend: Backend
    covered: range
    size: int
    # An offset in the pad. None for a detour, which has no patch either.
    stop: int | None = None

    def addresses(self, free: range) -> Iterator[int]:
        span = overlap(self.listing.window(), range(free.start, free.stop - self.size + 1))
        if self.stop is None:
            return iter(aligned(span, self.backend.alignment))
        site = self.covered.start
        landings = [pc - site for pc in self.listing.copies]
        landings = [offset for offset in landings if 0 < offset < len(self.backend.patch(0))]
        distances = range(span.start - site, span.stop - site)
        return (site + distance for distance in self.backend.distances(distances, landings))

    def build(self, address: int) -> Pad:
        if address not in self.addresses(range(address, address + self.size)):
            raise NoPad(f"a pad for {self.covered.start:#x} cannot lie at {address:#x}")
        return Pad(
            address,
            self.listing.assemble(address),
            b"" if self.stop is None else self.backend.patch(address - self.covered.start),
            {pc: address + offset for pc, offset in self.listing.copies.items()},
            {address + offset: origin for offset, origin in self.listing.origins.items()},
            None if self.stop is None else address + self.stop,
        )


def detour_site(arch: Architecture, backend: Backend, address: int, code: bytes) -> Site:
    listing = _listing(arch, backend, address)
    covered = _copy(listing, backend, code, patch_length=0)
    listing.finish(overwritten=range(0))
    return _Site(listing, backend, covered, len(listing))


def pad_site(arch: Architecture, backend: Backend, address: int, code: bytes, work: Work) -> Site:
    if not backend.emitter:
        raise NoPad(f"there are no pads for {arch.gdb_name} programs")
    listing = _listing(arch, backend, address)
    emitter = backend.emitter(listing)
    depth = max((program.max_depth for program in work.programs), default=0)
    most = len(emitter.slots) - work.spare_registers
    if depth > most:
        raise NoPad(f"the condition holds {depth} values at once, and a pad {most}")
    slots = (*emitter.slots[:depth], *emitter.slots[most:])
    frame, stopping = Frame(listing, emitter, slots, arch.red_zone), Label()
    patch_length = len(backend.patch(0))

    frame.enter()
    work.compile(listing, emitter, frame, partial(backend.jump, listing), stopping)
    frame.leave(done=work.has_effects)
    covered = _copy(listing, backend, code, patch_length)

    listing.place(stopping)
    frame.leave()
    stop = len(listing)
    listing.emit(arch.trap)
    backend.jump(listing, address)  # x86 reports a trap with the PC here
    listing.finish(overwritten=covered[:patch_length])
    return _Site(listing, backend, covered, len(listing), stop)


def _listing(arch: Architecture, backend: Backend, address: int) -> Listing:
    if address % backend.alignment:
        raise NoPad(f"no instruction can start at {address:#x}")
    return Listing(arch, address)


def _copy(listing: Listing, backend: Backend, code: bytes, patch_length: int) -> range:
    """Copy the first instruction and all others under the patch, and jump back."""
    pc = site = listing.site
    while pc == site or pc < site + patch_length:
        listing.begin_copy(pc)
        copied = backend.relocate(listing, code[pc - site :], pc)
        if patch_length and copied.pinned:
            raise NoPad(f"the instruction at {pc:#x} {copied.pinned}")
        if copied.is_call and pc + copied.length < site + patch_length:
            raise NoPad(f"the call at {pc:#x} would return into the middle of the jump")
        pc += copied.length
    listing.arrive(pc)
    backend.jump(listing, pc)
    return range(site, pc)
