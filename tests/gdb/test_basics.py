import pytest

pytestmark = pytest.mark.board


@pytest.mark.smoke
def test_break_watch_and_run_to_the_end(debug, build):
    gdb = debug(build("counter.c"))
    assert "add (amount=3)" in gdb("break add if amount == 3", "continue")
    assert "Old value = 3\nNew value = 6" in gdb("watch total", "continue")
    assert "exited normally" in gdb("delete", "continue")
    gdb.server.expect("RESULT 55\n+Child exited with status 0")


def test_the_registers_sent_with_a_stop_are_those_that_can_be_read(debug, build):
    gdb = debug(build("counter.c"), until="add")
    expedited = gdb("info registers")
    assert gdb("maintenance flush register-cache", "info registers").endswith(expedited)
