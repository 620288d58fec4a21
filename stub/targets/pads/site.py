"""Lays out a pad: its work, the copied instructions, the jump back, and last the trap."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from stub.targets.arch import Architecture
from stub.targets.arch.pads import NoPad, Origin, Pad, Site
from stub.targets.arch.pads.backend import Backend, Copied, Emitter
from stub.targets.arch.pads.listing import Label, Listing
from stub.targets.bytecode.decode import Program
from stub.targets.pads.call_sites import Way
from stub.targets.pads.frame import Frame
from stub.targets.spans import common


class Work(NamedTuple):
    """What a pad does before it runs the program's instructions."""

    programs: Sequence[Program]
    # Adds code that falls through to resume the program, or goes to the label to stop the thread.
    compile: Callable[[Frame, Label], None]
    # How many of the emitter's last slots the code needs besides the bytecode's stack.
    spare_registers: int = 0
    # Whether the work changes memory, and so must not be repeated if a thread is rolled back.
    has_effects: bool = False


@dataclass
class _Site:
    listing: Listing
    arch: Architecture
    covered: range
    size: int
    fakes_call: bool
    # The offset of the trap in the pad. It is None for a detour, which has no patch either.
    stop: int | None = None
    # This short jump follows the real one, which then lies in padding that nothing else runs.
    hop: bytes = b""

    def addresses(self, free: range) -> Iterator[int]:
        backend, site = self.arch.pad_backend(), self.covered.start
        fitting = range(free.start, free.stop - self.size + 1)
        span = common(self.listing.window(self.arch.user_limit), fitting)
        distances = range(span.start - site, span.stop - site)
        if self.stop is not None and backend.jump.reach:
            distances = common(distances, backend.jump.reach)
            inside_jump = range(site + 1, site + len(backend.jump.encode(0)))
            landings = [pc - site for pc in self.listing.copies if pc in inside_jump]
            if landings and backend.trapping_distances:
                return (site + each for each in backend.trapping_distances(distances, landings))
        aligned = distances[-distances.start % backend.alignment :: backend.alignment]
        return (site + each for each in aligned)

    def build(self, address: int) -> Pad:
        if address not in self.addresses(range(address, address + self.size)):
            raise NoPad(f"a pad for {self.covered.start:#x} cannot lie at {address:#x}")
        jump = self.arch.pad_backend().jump.encode(address - self.covered.start)
        origins = {address + offset: origin for offset, origin in self.listing.origins.items()}
        if self.hop:
            origins[self.covered.start] = Origin(self.listing.site)
        return Pad(
            address,
            self.listing.assemble(address),
            b"" if self.stop is None else jump + self.hop,
            {pc: address + offset for pc, offset in self.listing.copies.items()},
            origins,
            None if self.stop is None else address + self.stop,
        )


def examine_detour(arch: Architecture, address: int, code: bytes) -> Site:
    """A copy of one instruction and a jump back, which takes a thread past a trap."""
    listing = _listing(arch, address)
    covered, calls = _copy(listing, arch.pad_backend(), code, patch_length=0)
    listing.finish(overwritten=range(0))
    return _Site(listing, arch, covered, len(listing), calls)


def _emitter(arch: Architecture, address: int) -> Emitter:
    if not (kind := arch.pad_backend().emitter):
        raise NoPad(f"there are no pads for {arch.gdb_name} programs")
    return kind(_listing(arch, address))


def pad_site(arch: Architecture, address: int, code: bytes, work: Work) -> Site:
    backend, emitter = arch.pad_backend(), _emitter(arch, address)
    listing = emitter.listing
    depth = max((program.max_depth for program in work.programs), default=0)
    most = len(emitter.slots) - work.spare_registers
    if depth > most:
        raise NoPad(f"the condition holds {depth} values at once, and a pad {most}")
    slots = (*emitter.slots[:depth], *emitter.slots[most:])
    frame, stopping = Frame(arch, emitter, slots), Label()
    patch_length = len(backend.jump.encode(0))

    frame.enter()
    work.compile(frame, stopping)
    frame.leave(done=work.has_effects)
    covered, calls = _copy(listing, backend, code, patch_length)

    listing.place(stopping)
    frame.leave()
    stop = len(listing)
    listing.emit(arch.trap)
    listing.jump(address)  # x86 reports a trap with the PC here
    listing.finish(overwritten=covered[:patch_length])
    return _Site(listing, arch, covered, len(listing), calls, stop)


@dataclass(frozen=True, eq=False)
class CompiledTest:
    """A filter's test. It works at any address, so many filters share one compiling of it."""

    code: bytes
    # Their PCs have yet to be filled in. The code traps at the offset `stop`, or falls through.
    origins: Mapping[int, Origin]
    stop: int


def compile_test(
    arch: Architecture, count: int, work: Callable[[Frame, Label], None]
) -> CompiledTest:
    """`work` may use the first `count` of the emitter's slots."""
    emitter = _emitter(arch, 0)
    frame, listing = Frame(arch, emitter, emitter.slots[:count]), emitter.listing
    frame.enter()
    work(frame, stopping := Label())
    frame.leave()
    listing.jump(end := Label())
    listing.place(stopping)
    frame.leave()
    stop = len(listing)
    listing.emit(arch.trap)
    listing.place(end)
    # A trigger that fires before the first instruction has been hit by the program's own code.
    listing.origins[0] = Origin(0)
    runs = groupby(listing.origins, key=listing.origins.__getitem__)
    return CompiledTest(
        listing.assemble(0), {next(offsets): origin for origin, offsets in runs}, stop
    )


class Filter(NamedTuple):
    """A pad that runs the instructions of one way to a system call, tests the call, and goes on."""

    way: Way
    call: int
    test: CompiledTest


def patched_from(arch: Architecture, way: Way) -> int:
    return way.start - way.uses_padding * len(arch.pad_backend().jump.encode(0))


def examine_filter(arch: Architecture, code: bytes, recipe: Filter) -> Site:
    """`code` begins where the patch does."""
    (way, call, test), backend, testing = recipe, arch.pad_backend(), Label()
    listing, first, pc = _listing(arch, way.start), patched_from(arch, way), way.start
    while pc < way.end:
        pc += _copy_one(listing, backend, code[pc - first :], pc, is_overwritten=True).length
    if pc != call:
        listing.leave(pc)
    listing.redirect(call, testing)
    listing.place(testing)
    stop = len(listing) + test.stop
    listing.splice(test.code, {at: origin._replace(pc=call) for at, origin in test.origins.items()})
    listing.origin = Origin(call, testing=True)
    listing.jump(call)
    listing.finish(overwritten=range(0))
    hop = backend.short_jump(first - way.start) if backend.short_jump and way.uses_padding else b""
    return _Site(listing, arch, range(first, way.end), len(listing), False, stop, hop)


def _listing(arch: Architecture, address: int) -> Listing:
    backend = arch.pad_backend()
    if address % backend.alignment:
        raise NoPad(f"no instruction can start at {address:#x}")
    return Listing(address, arch.word_size, list(arch.register_file.by_name), backend.jump)


def _copy_one(
    listing: Listing, backend: Backend, code: bytes, pc: int, is_overwritten: bool
) -> Copied:
    listing.begin_copy(pc)
    copied = backend.relocate(listing, code, pc)
    if is_overwritten and copied.pinned:
        raise NoPad(f"the instruction at {pc:#x} {copied.pinned}")
    return copied


def _copy(listing: Listing, backend: Backend, code: bytes, patch_length: int) -> tuple[range, bool]:
    """Copy the instructions under the patch, and jump back. Say whether the last is a call."""
    pc = site = listing.site
    while pc == site or pc < site + patch_length:
        copied = _copy_one(listing, backend, code[pc - site :], pc, patch_length > 0)
        if copied.is_call and pc + copied.length < site + patch_length:
            raise NoPad(f"the call at {pc:#x} would return into the middle of the jump")
        pc += copied.length
    listing.leave(pc)
    return range(site, pc), copied.is_call
