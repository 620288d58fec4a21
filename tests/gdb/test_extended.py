"""`--multi` and `target extended-remote`."""

import os
import re

import pytest

from tests.rig.machine import GDB
from tests.rig.tools import GDB_WITHOUT_XML, eventually, is_gone, status

both_gdbs = pytest.mark.parametrize("client", [GDB, GDB_WITHOUT_XML], ids=["gdb", "gdb 18"])


@pytest.fixture
def extended(serve, connect, build):
    def extended(source="report.c", options=(), gdb=GDB, **how):
        program, server = build(source), serve(options=["--multi", *options], **how)
        return connect(server, program, [f"set remote exec-file {program}"], "extended-remote", gdb)

    return extended


def report(gdb, arguments=""):
    assert "exited normally" in gdb(f"run {arguments}")
    return gdb.server.expect(r"ARGS.*?END\n")[0]


def words(text):
    return [bytes.fromhex(word).decode() for word in re.findall(r"<(\w*)>", text)]


@pytest.mark.board
def test_run_and_run_again(extended):
    gdb = extended("counter.c")
    gdb("break add if amount == 4")
    pids = set()
    for _ in range(3):
        assert "add (amount=4)" in gdb("run")
        assert "New value = 10" in gdb("watch total", "continue", "delete $bpnum")
        pids.add(gdb.server.expect(r"created; pid = (\d+)")[1])
    assert len(pids) == 3
    assert "killed" in gdb("kill")
    assert "exited normally" in gdb("delete", "run")


@both_gdbs
def test_arguments(extended, client):
    given = r"""plain 'two words' "" a\;b '$HOME' '*' "it's" é '#}'"""
    expected = ["plain", "two words", "", "a;b", "$HOME", "*", "it's", "é", "#}"]
    assert words(report(extended(gdb=client), given)) == expected


def test_the_shell_expands_for_a_gdb_that_sends_one_string(extended):
    gdb = extended(gdb=GDB_WITHOUT_XML)
    assert words(report(gdb, "$((6*7))")) == ["42"]
    gdb("set startup-with-shell off")
    assert words(report(gdb, "$HOME x")) == ["$HOME", "x"]


def test_without_a_shell(extended):
    gdb = extended(env={**os.environ, "SHELL": "/no/such/shell"})
    gdb("set startup-with-shell off")
    assert words(report(gdb, "$HOME *")) == ["$HOME", "*"]


def test_a_program_named_from_the_home_directory(extended, build):
    gdb = extended(env={**os.environ, "HOME": str(build("report.c").parent)})
    gdb("set remote exec-file ~/report")
    assert words(report(gdb, "x")) == ["x"]


def test_environment(extended):
    gdb = extended(env={**os.environ, "COLOUR": "inherited"})
    assert "COLOUR [inherited]" in report(gdb)
    gdb("set environment COLOUR a=b $c #}é")
    assert "COLOUR [a=b $c #}é]" in report(gdb)
    gdb("unset environment COLOUR")
    assert "COLOUR [unset]" in report(gdb)


def test_working_directory(extended, tmp_path):
    (directory := tmp_path / "a b").mkdir()
    gdb = extended(cwd=tmp_path)
    gdb(f"set cwd {directory}")
    assert f"DIRECTORY [{directory}]" in report(gdb)
    assert "failed" in gdb("set cwd /no/such/place", "run")
    gdb.server.expect("/no/such/place: No such file")
    gdb("set cwd")
    assert f"DIRECTORY [{tmp_path}]" in report(gdb)


@pytest.mark.board
def test_randomisation(extended):
    gdb = extended()
    assert "RANDOM 0" in report(gdb)
    gdb("set disable-randomization off")
    assert "RANDOM 1" in report(gdb)


@pytest.mark.board
def test_failures_leave_the_other_process_alone(extended):
    gdb = extended("counter.c")
    gdb("break add", "run", "add-inferior", "inferior 2", "set remote exec-file /no/such/program")
    assert "failed" in gdb("run")
    assert "failed" in gdb("attach 2147483632")
    # gdb 13 drops the text of these replies, so the cause has to be on the server's stderr.
    gdb.server.expect("/no/such/program: No such file.*2147483632: No such process")
    assert "amount=2" in gdb("inferior 1", "continue")


def test_attach_detach_attach_and_kill(extended, service):
    gdb, child = extended("service.c"), service()
    for leave in ("detach", "kill"):
        gdb(f"attach {child.pid}")
        assert len(gdb.threads()) == 3
        assert "tick (" in gdb("break tick", "continue", "delete")
        gdb(leave)
        assert is_gone(child.pid) if leave == "kill" else status(child.pid, "TracerPid") == "0"


@pytest.mark.board
def test_two_programs_at_once(extended, build):
    gdb, program = extended("counter.c"), build("counter.c")
    gdb("break add if amount == 3", "run", f"add-inferior -exec {program}", "inferior 2")
    assert "amount=3" in gdb(f"set remote exec-file {program}", "run")
    assert "exited normally" in gdb("set var total = 1000", "continue")
    assert "exited normally" in gdb("inferior 1", "continue")
    gdb.server.expect("RESULT 1052\n.*RESULT 55\n")


def test_monitor_exit_kills_what_was_run_and_frees_what_was_attached(extended, service):
    gdb, child = extended("counter.c"), service()
    gdb("break add", "run", "add-inferior", "inferior 2", f"attach {child.pid}", "monitor exit")
    launched = re.search(r"created; pid = (\d+)", gdb.server.finish())[1]
    assert gdb.server.status == 0
    eventually(lambda: is_gone(launched))
    assert "RESULT read 1" in child.release()


def test_the_next_client_finds_the_process(extended, connect, build):
    first = extended("counter.c")
    first("break add if amount == 5", "run", "disconnect")
    second = connect(first.server, build("counter.c"), mode="extended-remote")
    assert second.number("total") == 10
    assert "exited normally" in second("continue")


@pytest.mark.parametrize("setting", ["set non-stop on", "maint set target-non-stop on"])
def test_an_attach_in_an_inferior_that_has_no_program_yet(serve, connect, service, setting):
    gdb = connect(serve(options=["--multi"]), None, ["set sysroot /", setting], "extended-remote")
    for number in (1, 2):
        assert "badly formatted" not in gdb(f"inferior {number}", f"attach {service().pid} &")
        eventually(lambda: gdb.value("sizeof ticks") == "24")
        gdb("add-inferior")


@pytest.mark.parametrize("latest", [1, 2])
def test_the_next_client_finds_two_processes(extended, connect, build, latest):
    first, program = extended("counter.c"), build("counter.c")
    first("break add", "run", f"add-inferior -exec {program}", "inferior 2")
    first(f"set remote exec-file {program}", "run", f"inferior {latest}", "continue", "disconnect")
    second = connect(first.server, None, ["set sysroot /"], "extended-remote")
    assert "badly formatted" not in second.greeting
    assert len(second.threads()) == 2
