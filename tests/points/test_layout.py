"""The layout of traps and guards, against a model that goes page by page."""

import random
from itertools import pairwise
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE

import pytest

from stub.targets.api.requests import Point, PointKind
from stub.targets.formats.maps import Region
from stub.targets.linux.points.layout import EVERY_RIGHT, Patch, lay_out
from stub.targets.linux.points.record import Location, Record
from stub.targets.linux.tracee.space import Guard, unguarded
from stub.targets.spans import PAGE

PAGES = 24
TRAP = b"\xcc"
RW, RX = PROT_READ | PROT_WRITE, PROT_READ | PROT_EXEC


def random_regions(rng):
    cuts = sorted(rng.sample(range(PAGES + 1), 8))
    return [
        Region(
            start * PAGE,
            end * PAGE,
            rng.choice([0, PROT_READ, RW, RX, EVERY_RIGHT]),
            rng.random() < 0.2,
            *rng.choice([(start * PAGE, b"/file%d" % start), (0, b"[anon:%d]" % start)]),
        )
        for start, end in pairwise(cuts)
        if rng.random() < 0.85
    ]


def random_record(rng):
    kind = rng.choice(list(PointKind))
    length = rng.choice([1, 8, PAGE, 3 * PAGE]) if kind.is_watch else 1
    address = rng.randrange(1, PAGES) * PAGE + rng.choice([0, -1, -8, 100])
    return Record(Point(kind, address, length))


def by_page(extents):
    return {page: e for e in extents for page in range(e.start // PAGE, e.end // PAGE)}


def expected_layout(records, regions):
    mapped, traps, denied, incomplete = by_page(regions), set(), {}, False
    for kind, address, length in (record.point for record in records):
        for page in range(address // PAGE, (address + length - 1) // PAGE + 1):
            region = mapped.get(page)
            if region is None:
                incomplete = True
                continue
            rights = {PointKind.WRITE: PROT_WRITE}.get(kind, EVERY_RIGHT)
            if kind is PointKind.BREAK and not region.shared:
                rights = PROT_WRITE if region.protection & PROT_EXEC else 0
                traps |= {address} if rights else set()
            elif not kind.is_watch:
                rights = PROT_EXEC
            if rights & region.protection:
                denied[page] = denied.get(page, 0) | rights & region.protection
    return traps, denied, incomplete


def scenes():
    for seed in range(300):
        rng = random.Random(seed)
        records, regions = [random_record(rng) for _ in range(6)], random_regions(rng)
        yield records, regions, lay_out(records, regions.copy, TRAP, (), follow_rewrites=True)[0]


def test_guards_deny_just_what_the_points_need():
    for records, regions, layout in scenes():
        denied = {page: guard.denied for page, guard in by_page(layout.guards).items()}
        traps = {patch.start for patch in layout.patches}
        assert (traps, denied, layout.incomplete) == expected_layout(records, regions)
        assert all(a.end <= b.start for a, b in pairwise(layout.guards))
        mapped = by_page(regions)
        assert all(g.protection == mapped[p].protection for p, g in by_page(layout.guards).items())


def as_the_kernel_shows(regions, guards):
    guarded, shown = by_page(guards), []
    for page, region in by_page(regions).items():
        rights = region.protection & ~(guarded[page].denied if page in guarded else 0)
        offset = page * PAGE if region.path.startswith(b"/") else 0
        part = Region(page * PAGE, (page + 1) * PAGE, rights, region.shared, offset, region.path)
        if shown and (shown[-1].path, shown[-1].protection) == (part.path, rights):
            part = shown.pop()._replace(end=part.end)
        shown.append(part)
    return shown


def test_unguarded_gives_back_the_programs_mappings():
    for _, regions, layout in scenes():
        assert unguarded(as_the_kernel_shows(regions, layout.guards), layout.guards) == regions


@pytest.mark.parametrize(("hook", "follow_rewrites"), [(True, True), (False, False)])
def test_plain_traps_do_not_read_the_mappings(hook, follow_rewrites):
    record = Record(Point(PointKind.BREAK, PAGE, 1), location=Location(hook=hook))
    assert lay_out([record], pytest.fail, TRAP, (), follow_rewrites)[0] == (
        (Patch(PAGE, PAGE + 1, TRAP),),
        (),
        False,
        (),
    )


def test_a_breakpoint_that_cannot_be_written_gets_a_guard():
    record = Record(Point(PointKind.BREAK, PAGE + 5, 1))
    regions = [Region(0, 4 * PAGE, RX, False, 0, b"")]
    layout, mechanisms = lay_out([record], regions.copy, TRAP, {PAGE + 5}, follow_rewrites=True)
    assert layout == ((), (Guard(PAGE, 2 * PAGE, RX, PROT_EXEC),), False, ())
    assert mechanisms == {record: "guard"}
