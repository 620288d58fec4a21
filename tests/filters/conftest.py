from functools import cache

import pytest

from tests.harm.conftest import attach, checked, launch  # noqa: F401

BUSY = "../filters/busy"
# The program is not position-independent, so that a 32-bit call can reach its data.
FLAGS = ("-no-pie",)


@pytest.fixture
def busy(launch):  # noqa: F811
    """Launch busy.c, and run it to `ready`. `gdb.filtered()` says if filters have gone in."""

    def busy(variant, options=(), **how):
        gdb = launch(BUSY, variant, options=["--debug=points", *options], flags=FLAGS, **how)
        gdb.filtered = cache(lambda: gdb.server.expect(r"\d+ filters took"))
        return gdb

    return busy
