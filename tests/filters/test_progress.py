"""A program gets on, however fast its signals come and whatever its other threads wait for."""

import pytest

from tests.harm.helpers import WATCH, run_to_end
from tests.points.helpers import stops_until_done


@pytest.mark.parametrize(
    ("command", "disabled"),
    [
        ("echo", "kernel-writes"),
        (WATCH, "filters"),
        (WATCH, "following"),
        ("break pass_by if never", "hardware"),
        ("break pass_by if never", "hardware,pads"),
    ],
)
def test_a_fast_timer_does_not_starve_the_program(launch, command, disabled):
    gdb = launch("../filters/starved", options=["--disable", disabled])
    gdb(command)
    assert stops_until_done(gdb) == []
    run_to_end(gdb)
