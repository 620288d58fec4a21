import mmap

import pytest

from stub.targets.loader.memory import AT_PAGESZ, read_auxv


@pytest.mark.parametrize("host", ["pie", "i386"], indirect=True)
def test_entries_are_as_wide_as_the_programs_words(host):
    assert read_auxv(host)[AT_PAGESZ] == mmap.PAGESIZE


def test_a_partial_entry_is_ignored(host):
    host.auxv = lambda: b"\x06" * 15
    assert read_auxv(host) == {}
