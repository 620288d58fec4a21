"""The heap commands give the same answers on a core file as on the process."""

import pytest

from tests.rig.machine import TRAPLINE, run_there


@pytest.mark.parametrize(
    ("source", "arguments"),
    [("leaks.c", ["threads"]), ("faults.c", ["cache_link", "thread"]), ("shapes.c", ["aligned"])],
)
def test_a_core_from_gcore(planted, tmp_path, source, arguments):
    gdb = planted(source, *arguments)
    core = tmp_path / "core"
    assert "Saved corefile" in gdb(f"gcore {core}")
    for command in ("heap verify", "heap leaks"):
        assert run_there(TRAPLINE, "--core", core, "--monitor", command) == gdb(
            f"monitor {command}"
        )
