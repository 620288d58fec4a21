import re

import pytest

pytestmark = pytest.mark.board


@pytest.fixture
def gdb(debug, build):
    return debug(build("counter.c"))


def test_help(gdb):
    printed = gdb("monitor help")
    for command in ("exit", "set debug", "set remote-debug", "set debug-format", "set debug-file"):
        assert f"  {command}" in printed
    assert gdb("monitor   HELP") == printed


def test_help_on_a_topic(gdb):
    assert re.findall(r"^  (\w+ \w+)", gdb("monitor help  Heap"), re.M) == [
        "heap verify",
        "heap leaks",
        "heap block",
    ]
    assert "  heap leaks\n" in gdb("monitor help leaks")
    assert "about 'frob'" in gdb("monitor help frob")


def test_mistakes_are_named_and_the_debugging_goes_on(gdb):
    assert "Unknown monitor command 'frob %s é'" in gdb("monitor frob %s é")
    assert "none was given" in gdb("monitor")
    assert "'maybe'" in gdb("monitor set debug maybe")
    assert "nothing" in gdb("monitor set debug nothing on")
    assert "sideways" in gdb("monitor set debug-format sideways")
    assert "/no/such/log" in gdb("monitor set debug-file /no/such/log")
    assert "no arguments" in gdb("monitor exit now")
    assert "exited normally" in gdb("continue")


def test_gdbservers_switches(gdb):
    for switch in ("debug", "remote-debug", "event-loop-debug", "debug-hw-points", "debug remote"):
        for on, off in (("1", "0"), ("on", "OFF")):
            assert "enabled" in gdb(f"monitor set {switch} {on}")
            assert "disabled" in gdb(f"monitor set {switch} {off}")


def test_a_search_path_for_libthread_db_is_no_error(gdb):
    printed = gdb("monitor set libthread-db-search-path /lib")
    assert printed == "trapline needs no libthread_db, so the path is not used.\n"


def test_the_packet_log_starts_and_stops(gdb):
    gdb("monitor set debug-format timestamp", "monitor set remote-debug 1", "maint packet qLogged")
    gdb("monitor set remote-debug 0", "maint packet qUnlogged", "continue")
    assert re.search(r"\d\.\d+.*qLogged", gdb.server.finish())
    assert "qUnlogged" not in gdb.server.output


def test_the_log_goes_to_a_file_and_back(gdb, tmp_path):
    gdb(f"monitor set debug-file {tmp_path}/My Log", "monitor set remote-debug 1")
    gdb("maint packet qFiled", "monitor set debug-file", "maint packet qShown")
    gdb(f'remote get "{tmp_path}/My Log" {tmp_path}/copy', "continue")
    assert "qFiled" in (tmp_path / "copy").read_text()
    assert "qShown" in gdb.server.finish()


def test_exit(gdb):
    gdb("monitor exit")
    assert "RESULT" not in gdb.server.finish()
    assert gdb.server.status == 0


def test_commands_without_a_process(serve, connect):
    gdb = connect(serve(options=["--multi"]), mode="extended-remote")
    assert "exit" in gdb("monitor help")
    assert re.search("running|process|program", gdb("monitor points"))
    gdb("monitor exit")
    gdb.server.finish()
    assert gdb.server.status == 0
