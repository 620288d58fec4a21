"""Ranges of addresses, against sets of addresses."""

import random
from itertools import pairwise

import pytest

from stub.targets.formats.maps import Region
from stub.targets.spans import EVERYWHERE, PAGE, allows, common, holding, overlapping, pages, span


def scenes():
    for seed in range(1000):
        rng = random.Random(seed)
        cuts = pairwise(sorted(rng.sample(range(40), 8)))
        regions = [Region(a, b, rng.randrange(8), False, 0, b"") for a, b in cuts]
        yield rng.sample(regions, 6), span(rng.randrange(40), rng.randrange(12)), rng.randrange(8)


def test_look_ups_agree_with_sets():
    for regions, addresses, rights in scenes():
        regions.sort()
        owner = {address: r for r in regions for address in range(r.start, r.end)}
        met = sorted({owner[address] for address in addresses if address in owner})
        assert list(overlapping(regions, addresses)) == met
        assert holding(regions, addresses.start) == owner.get(addresses.start)
        allowed = all(a in owner and not rights & ~owner[a].protection for a in addresses)
        assert allows(regions, addresses, rights) == allowed
        first = range(regions[0].start, regions[0].end)
        assert set(common(first, addresses)) == set(first) & set(addresses)


@pytest.mark.parametrize(
    ("address", "length", "first", "count"),
    [(0, 1, 0, 1), (PAGE - 1, 1, 0, 1), (PAGE - 1, 2, 0, 2), (PAGE, PAGE, 1, 1), (PAGE, 0, 1, 0)],
)
def test_pages(address, length, first, count):
    assert pages(span(address, length)) == span(first * PAGE, count * PAGE)


def test_the_whole_address_space_is_not_too_long():
    regions = [Region(PAGE, 2 * PAGE, 0, False, 0, b"")]
    assert list(overlapping(regions, EVERYWHERE)) == regions
    assert common(EVERYWHERE, pages(EVERYWHERE)) == EVERYWHERE
    assert not allows(regions, EVERYWHERE)
