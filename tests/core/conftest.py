import pytest

from tests.rig.machine import run_there


@pytest.fixture(scope="session")
def dump(tmp_path_factory):
    """`dump(program)` runs a program that crashes, and returns the core that the kernel writes."""

    def dump(program):
        pattern = run_there("cat", "/proc/sys/kernel/core_pattern").strip()
        if pattern.startswith(("|", "/", "@")):
            pytest.skip(f"kernel.core_pattern sends cores elsewhere: {pattern}")
        directory = tmp_path_factory.mktemp("core")
        run_there("sh", "-c", 'cd "$1" && ulimit -c unlimited && exec "$0"', program, directory)
        (core,) = directory.iterdir()
        return core

    return dump


@pytest.fixture(scope="session")
def kernel_core(dump, build):
    return dump(build("crash.c"))


@pytest.fixture
def examine(serve, connect):
    """`examine(core)` returns a gdb that has to learn everything from trapline."""
    return lambda core, *program, **how: connect(serve(*program, options=["--core", core]), **how)
