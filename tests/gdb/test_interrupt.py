"""Ctrl-C stops the program always, and signals nobody."""

import pytest

from tests.rig.tools import NEW_NAMESPACES, children


def interrupt_thrice(gdb, talker):
    for _ in range(3):
        gdb("set var announce = 1")
        gdb.send("continue\n")
        talker.expect("running\n")
        assert "received signal SIGINT" in gdb.interrupt()


@pytest.mark.board
@pytest.mark.parametrize("how", ["block", "ignore", "sigwait", "handle"])
def test_a_program_that_shuts_sigint_out(debug, build, how):
    gdb = debug(build("stubborn.c"), how)
    interrupt_thrice(gdb, gdb.server)
    assert "exited normally" in gdb("set var done = 1", "continue")
    assert gdb.server.expect(r"RESULT (\d+)")[1] == "0"


def test_an_attached_process_that_leads_no_group(service, serve, connect, build):
    shell = service(prefix=["sh", "-c", 'trap "echo SIGNALLED" INT; "$0"; echo shell done'])
    gdb = connect(serve(shell.program_pid, options=["--attach"]), build("service.c"))
    interrupt_thrice(gdb, shell)
    gdb("detach")
    assert shell.release().endswith("RESULT read 1, interrupts 0\nshell done\n")


def test_the_first_process_of_a_namespace(service, serve, connect, build):
    outer = service(prefix=NEW_NAMESPACES)
    assert outer.program_pid == 1
    gdb = connect(serve(*children(outer.pid), options=["--attach"]), build("service.c"))
    interrupt_thrice(gdb, outer)
    gdb("detach")
    assert "RESULT read 1, interrupts 0" in outer.release()


@pytest.mark.board
def test_while_a_false_condition_keeps_the_stub_busy(debug, build):
    gdb = debug(build("stubborn.c"), "spin")
    gdb("break idle if done == 5")
    interrupt_thrice(gdb, gdb.server)


@pytest.mark.board
def test_during_a_step_that_never_ends(debug, build):
    gdb = debug(build("stubborn.c"), "forever", until="forever")
    gdb.send("next\n")
    gdb.server.expect("running\n")
    assert "received signal SIGINT" in gdb.interrupt()
