import pytest

from tests.speed.helpers import WHEN_HOT


@pytest.fixture
def begin(debug, build):
    """Run one of tests/programs/speed to `ready`, with a breakpoint on `done`."""

    def begin(source, *arguments, options=WHEN_HOT, flags=(), setup=()):
        program = build(f"speed/{source}", "-Wl,-z,now", *flags)
        setup = ["set print thread-events off", *setup]
        gdb = debug(program, *arguments, options=options, until="ready", setup=setup)
        gdb.command = (program, *arguments)
        gdb("break done")
        return gdb

    return begin
