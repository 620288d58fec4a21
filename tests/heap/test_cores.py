"""The heap commands give the same answers on a core file as on the process."""

import struct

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


def test_a_truncated_core_is_not_called_corrupt(planted, spawn, tmp_path):
    core = tmp_path / "core"
    planted("shapes.c", "aligned")(f"gcore {core}")
    # gcore puts the notes last, so the cut is made by sending segments past the end of the file.
    image = bytearray(core.read_bytes())
    for header in range(64, 64 + 56 * struct.unpack_from("H", image, 56)[0], 56):
        if struct.unpack_from("Q", image, header + 32)[0] > 2 << 20:
            struct.pack_into("Q", image, header + 8, len(image))
    core.write_bytes(image)
    report = spawn(TRAPLINE, "--core", core, "--monitor", "heap verify").finish()
    assert "damaged" not in report
    assert "truncated" in report.splitlines()[-1]
