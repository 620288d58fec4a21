"""Puts a filter before each system call instruction whose call could concern the points.

A filter is a pad that stops the thread only if its call does. The instruction stays where it is.
Where no jump fits, a trap on it stops every call there. Calls from code that cannot be searched,
such as a JIT's, are caught by syscall user dispatch.
"""

from bisect import bisect_left
from collections.abc import Container
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from stub.diagnostics import points_log
from stub.targets import pads as compiler
from stub.targets.arch.pads import NoPad
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.kernel import procfs, ptrace
from stub.targets.linux.points.calls.concerns import Concerns, Lists, is_ambiguous, lists_for
from stub.targets.linux.points.calls.survey import CallSites, Survey
from stub.targets.linux.points.code.pads import NotYet, Pads
from stub.targets.linux.points.layout import Layout, Patch
from stub.targets.linux.points.table import PointTable
from stub.targets.linux.syscalls.rules import Among, rule_for
from stub.targets.linux.tracee import Tracee
from stub.targets.linux.tracee.handlers import SEARCHED
from stub.targets.pads.call_sites import CallSite, Way
from stub.targets.pads.filter_tests import TABLE_SIZE, Rule, can_fire, condensed
from stub.targets.pads.site import CompiledTest, Filter, patched_from
from stub.targets.spans import common, holding, overlapping, span

_ADDRESS, _START = attrgetter("address"), attrgetter("start")
# A program with so many mappings may be near the kernel's limit, which ours count against.
_MANY_MAPPINGS = 30_000
# What we know of a call can rest on so many bytes of code around it.
_PREPARING = 256
_SWITCHED_LATER = (Among.EVERY_MASK,)


class _Chosen(NamedTuple):
    """A patch that a call's filters need, or with no patch, the call's own first byte."""

    start: int
    end: int
    call: int
    patch: Patch | None


class _Coverage(NamedTuple):
    sites: list[CallSite]
    pages: tuple[range, ...]
    # Syscall user dispatch stops every call from outside this range, if the kernel has that.
    allowed: range | None
    # Signal handlers return to these addresses.
    returns: frozenset[int]


class Filters:
    def __init__(self, injector: Injector, pads: Pads, table: PointTable) -> None:
        self._injector = injector
        self._space = injector.space
        self._pads = pads
        self._table = table
        self._code = CallSites(self._space)
        self._coverage: _Coverage | None = None
        self._concerns: Concerns | None = None
        self._tests: dict[Rule | None, CompiledTest] = {}
        # The lists have been in use at some time, and the sites have filters for their sake.
        self._in_use: frozenset[int] = frozenset()
        self._chosen: list[_Chosen] = []
        # A breakpoint is in the way of each of these. It is True if that is on the call itself.
        self._crowded: dict[int, bool] | None = None
        self._patches: tuple[Patch, ...] = ()
        self._lists: Lists = {}
        self._our_memory: list[range] = []
        self._has_limit: bool | None = None
        # Until this is set, dispatch stands in for a search of all but the busiest file.
        self.is_thorough = False

    @property
    def allowed(self) -> range | None:
        return self._coverage.allowed if self._coverage else None

    def is_in_handler(self, tracee: Tracee) -> bool:
        assert self._coverage
        handlers, registers, returns = tracee.handlers, tracee.registers, self._coverage.returns
        link, mask = tracee.arch.linkage.link, tracee.arch.linkage.address_mask
        if registers.pc in returns or (link and registers.get(link) & mask in returns):
            handlers.lose_sight()  # Its return address is not on the stack, but may come to be.
            return True
        if not handlers.are_all_known:
            self._search_stack(tracee, self._coverage)
        if handlers.frames:
            handlers.note_stack_pointer(registers.sp)
        return bool(handlers.frames)

    def _search_stack(self, tracee: Tracee, coverage: _Coverage) -> None:
        """Dead frames linger there for ever, so only one whose return could do harm counts."""
        stack, mask = self._stack_from(tracee.registers.sp), tracee.arch.linkage.address_mask
        found = tracee.handlers.search(stack, coverage.returns, mask)
        is_guarded = any(common(stack, each) for each in self._lists[Among.READ])
        if found and not (is_guarded or is_ambiguous(ptrace.get_sigmask(tracee.tid))):
            calls = {chosen.call for chosen in self._chosen}
            found = tracee.handlers.search(stack, calls, mask)
        tracee.handlers.note_found(found)

    def _stack_from(self, sp: int) -> range:
        space = self._space
        region = holding(space.regions_under_points(), sp) or holding(space.regions(), sp)
        # A stack among a file's data can go on into the next mapping.
        is_whole = region and not region.path.startswith(b"/")
        return range(sp, min(region.end, sp + SEARCHED) if region and is_whole else sp + SEARCHED)

    # Laying out

    def lay_out(
        self, layout: Layout, busiest: int, compares: bool, unwritable: Container[int]
    ) -> tuple[Patch, ...]:
        """Raise NoPad if there can be no filters. `busiest` is the address of a frequent call."""
        self._pads.check_room()
        if self._concerns and not self._pads.arena.overlaps(span(self._concerns.address, 1)):
            self._concerns, self._tests = None, {}
            self.drop()
        coverage = self._coverage = self._coverage or self._cover(busiest, unwritable)
        lists = self._make_lists(layout, compares, coverage)
        in_use = self._in_use.union(_SWITCHED_LATER, (a for a, ranges in lists.items() if ranges))
        if in_use != self._in_use:
            self._in_use, self._crowded = in_use, None
            needed = filter(self._matters, coverage.sites)
            self._chosen = sorted((c for site in needed for c in self._choose(site)), key=_START)
            lists = self._make_lists(layout, compares, coverage)
        self._lists, self._our_memory = lists, self._ours()
        if (crowded := self._find_crowded()) != self._crowded:
            self._crowded = crowded
            self._patches = tuple(filter(None, (self._usable(c, crowded) for c in self._chosen)))
        return self._patches

    def _make_lists(self, layout: Layout, compares: bool, coverage: _Coverage) -> Lists:
        space = self._space
        if self._has_limit is None:
            is_crowded = len(space.regions()) > _MANY_MAPPINGS
            self._has_limit = is_crowded or procfs.limits_mappings(space.live_tid())
        return lists_for(
            space, self._table, layout, compares, coverage.pages, self._ours(), self._has_limit
        )

    def _ours(self) -> list[range]:
        return [*self._pads.arena.mapped, *self._injector.scratch.mapped()]

    def lack_our_memory(self) -> bool:
        """Whether we have mapped or unmapped something since the layout was worked out."""
        return self._our_memory != self._ours()

    def _cover(self, busiest: int, unwritable: Container[int]) -> _Coverage:
        space, tracee = self._space, self._injector.injectable_thread()
        if not space.arch.pad_backend().sweep:
            raise NoPad(f"there are no pads for {space.arch.gdb_name} programs")
        if space.memory.denial:
            raise NoPad(space.memory.denial)
        if tracee is None:
            raise NotYet("no thread could map memory for them yet")
        try:
            with self._injector.borrow(tracee) as remote:
                self._concerns = self._concerns or Concerns(
                    space, self._table, self._pads.arena.take_pages(remote, TABLE_SIZE)
                )
        except CallFailed as error:
            raise NoPad(str(error)) from None
        has_dispatch = ptrace.has_dispatch(tracee.tid)
        around = busiest if has_dispatch and not self.is_thorough else None
        survey = self._code.survey(unwritable, self._pads.arena.mapped, around)
        if survey.unknown and not has_dispatch:
            raise NoPad(
                f"the code at {survey.unknown[0].start:#x} cannot be searched for them, and this"
                " kernel gives a tracer no syscall user dispatch"
            )
        sites, allowed, length = survey.sites, None, len(space.arch.syscalls.instructions[0])
        if has_dispatch:  # New code then needs nothing done, for which threads would be stopped.
            sites, allowed = _within_reach(survey, busiest, length)
        number = space.arch.syscalls.numbers["rt_sigreturn"]
        returns = frozenset(site.extent.start for site in sites if site.number == number)
        points_log.debug("%d system call sites; others are dispatched: %s", len(sites), allowed)
        touched = condensed([site.extent for site in sites])
        return _Coverage(sites, touched, allowed, returns)

    def _rule(self, number: int) -> Rule:
        return rule_for(self._space.arch.syscalls.names.get(number, ""))

    def _matters(self, site: CallSite) -> bool:
        return site.number is None or can_fire(self._rule(site.number), self._in_use)

    def _choose(self, site: CallSite) -> list[_Chosen]:
        call = site.address
        try:
            patches = [self._patch(site, way) for way in site.ways]
        except NotYet:
            raise
        except NoPad as refusal:
            points_log.debug("no filter before %#x: %s", call, refusal)
            patches = []
        on_call = _Chosen(call, call + 1, call, None if patches else self._trap(call))
        return [on_call, *(_Chosen(patch.start, patch.end, call, patch) for patch in patches)]

    def _patch(self, site: CallSite, way: Way) -> Patch:
        start = patched_from(self._space.arch, way)
        built = self._pads.pad(start, Filter(way, site.address, self._test(site.number)))
        assert built.pad
        return Patch(start, way.end, built.pad.patch, built.pad, built.replaces)

    def _trap(self, address: int) -> Patch:
        return Patch(address, address + len(self._space.arch.trap), self._space.arch.trap)

    def _test(self, number: int | None) -> CompiledTest:
        assert self._concerns
        arch, rule = self._space.arch, None if number is None else self._rule(number)
        if rule not in self._tests:
            what = {n: self._rule(n) for n in arch.syscalls.names} if rule is None else rule
            self._tests[rule] = compiler.compile_filter(arch, self._concerns.address, what)
        return self._tests[rule]

    def _find_crowded(self) -> dict[int, bool]:
        crowded: dict[int, bool] = {}
        for record in chain.from_iterable(self._table.breakpoints.values()):
            for start, _, call, _ in overlapping(self._chosen, record.span):
                crowded[call] = crowded.get(call, False) or start == call
        return crowded

    def _usable(self, chosen: _Chosen, crowded: dict[int, bool]) -> Patch | None:
        """A breakpoint on the call itself stops the thread there, which is all that is needed."""
        if chosen.call not in crowded:
            return chosen.patch
        needs_trap = chosen.start == chosen.call and not crowded[chosen.call]
        return self._trap(chosen.call) if needs_trap else None

    # Changing the process

    def table_is_stale(self) -> bool:
        return bool(self._concerns and self._concerns.differ_from(self._lists))

    def write_table(self) -> None:
        if self._concerns:
            self._concerns.write(self._lists)

    @property
    def concerns(self) -> Concerns:
        assert self._concerns
        return self._concerns

    # What can make them out of date

    def drop(self) -> None:
        self._coverage, self._in_use, self._chosen = None, frozenset(), []
        self._has_limit = None
        if self._concerns:
            self._concerns.forget()

    def search_all(self) -> None:
        self.is_thorough = True

    def note_change(self, addresses: range) -> bool:
        """This code may be different now. Return whether the filters must go because of that."""
        self._code.forget(addresses)
        sites = self._coverage.sites if self._coverage and addresses else []
        index = bisect_left(sites, addresses.start - _PREPARING, key=_ADDRESS)
        return index < len(sites) and sites[index].address - _PREPARING < addresses.stop

    def note_new_facts(self) -> None:
        self._has_limit = None

    def miss_calls_in(self, code: range) -> bool:
        """Whether calls from some new code would get by."""
        if (allowed := self.allowed) and (code.stop <= allowed.start or code.start >= allowed.stop):
            return False
        return not self._code.is_free_of_calls(code)


def _within_reach(survey: Survey, busiest: int, length: int) -> tuple[list[CallSite], range]:
    """Dispatch spares one range of code, so take the one around the busiest call."""
    low = max((each.stop for each in survey.unknown if each.start <= busiest), default=0)
    high = min((each.start for each in survey.unknown if each.stop > busiest), default=1 << 64)
    sites = [site for site in survey.sites if low <= site.address < high]
    if not sites:
        raise NoPad(f"the busiest call, at {busiest:#x}, is in code that can change at any time")
    # The kernel goes by the address that follows the instruction.
    return sites, range(sites[0].address + length, sites[-1].address + length + 1)
