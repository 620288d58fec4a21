import pytest

from tests.points.helpers import MODES


@pytest.fixture
def mode():
    return "default"


@pytest.fixture
def launch(serve, connect, mode):
    """Like `debug`, in the test's mode."""

    def launch(program, *arguments, until, setup=()):
        setup = ["set print thread-events off", *setup]
        gdb = connect(serve(program, *arguments, **MODES[mode]), program, setup)
        gdb.command = (program, *arguments)
        assert "emporary breakpoint 1, " in gdb(f"tbreak {until}", "continue")
        return gdb

    return launch


@pytest.fixture
def begin(launch, build):
    """Run one of tests/programs/points to `ready`, with a breakpoint on `done`."""

    def begin(name, *arguments, until="ready", flags=(), setup=()):
        # Lazy binding saves every vector register on the stack, which is slow under a guard.
        program = build(f"points/{name}.c", "-Wl,-z,now", *flags)
        gdb = launch(program, *arguments, until=until, setup=setup)
        gdb("break done")
        return gdb

    return begin
