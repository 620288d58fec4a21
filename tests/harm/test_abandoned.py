"""What gdb was in the middle of when it went is undone, and what the user did is not."""

from signal import SIGUSR1

import pytest

from tests.harm.helpers import release
from tests.harm.relay import Relay
from tests.rig.machine import CPU
from tests.rig.subject import send_signal

REOPENED = "will reopen the connection"
ARGUMENTS = "(1, 2, 3, 4.5)"
RESUME = r"vCont;"


@pytest.fixture
def at_checkpoint(attach):
    def at_checkpoint(**how):
        gdb = attach("abandoned", flags=["-O1"], **how)
        assert "checkpoint (" in gdb("delete", "break *checkpoint", "continue")
        return gdb

    return at_checkpoint


def enter_call(gdb, situation):
    gdb("delete")
    if situation in ("breakpoint", "nested", "nested-running"):
        assert "inner (" in gdb("break inner", f"print outer{ARGUMENTS}")
    if situation == "nested":
        assert "inner (" in gdb(f"print outer{ARGUMENTS}")
    if situation == "crashed":
        assert "SIGSEGV" in gdb(f"print crash{ARGUMENTS}")
    if situation.endswith("running"):
        gdb.send(f"print slow{ARGUMENTS}\n")
        gdb.program.expect("INSIDE")
    if situation in ("deadlocked", "asleep"):
        gdb.send(f"print stuck({situation == 'asleep':d}, 2, 3, 4.5)\n")
        gdb.program.expect("INSIDE")


def await_the_server(gdb, situation):
    if situation.endswith("running"):
        gdb.server.expect("stays attached")
        gdb.program.send("r")
    return gdb.server.finish()


def assert_goes_on(program):
    """The letter ends a call of `slow`, if that has been left to run."""
    program.send("r")
    assert program.expect(r"WAITING|FAILED")[0] == "WAITING", program.finish()
    release(program)


@pytest.mark.parametrize(
    "situation",
    [
        pytest.param("running", marks=pytest.mark.board),
        *("nested-running", "breakpoint", "nested", "crashed", "deadlocked", "asleep"),
    ],
)
def test_gdb_is_killed_in_a_call_under_once(at_checkpoint, situation):
    gdb = at_checkpoint(options=["--once"])
    enter_call(gdb, situation)
    gdb.process.kill()
    await_the_server(gdb, situation)
    assert_goes_on(gdb.program)


def test_a_function_that_holds_a_lock_is_left_to_finish(at_checkpoint):
    gdb = at_checkpoint(options=["--once"])
    gdb("delete")
    gdb.send(f"print locking{ARGUMENTS}\n")
    gdb.program.expect("INSIDE")
    gdb.process.kill()
    gdb.server.expect("stays attached")
    send_signal(gdb.program_pid, SIGUSR1)
    assert "taken out" not in gdb.server.finish()
    assert_goes_on(gdb.program)


def test_a_function_that_waits_for_a_command_is_left_to_finish(at_checkpoint):
    gdb = at_checkpoint(options=["--once"])
    gdb("delete")
    gdb.send(f"print run_command{ARGUMENTS}\n")
    gdb.program.expect("INSIDE")
    gdb.process.kill()
    gdb.server.expect("stays attached")
    gdb.program.send("\n")
    assert "taken out" not in gdb.server.finish()
    assert_goes_on(gdb.program)


def test_an_abandoned_call_that_ends_in_a_longjmp_is_forgotten(at_checkpoint):
    gdb = at_checkpoint(options=["--once"])
    gdb("delete")
    gdb.send(f"print leap{ARGUMENTS}\n")
    gdb.program.expect("INSIDE")
    gdb.process.kill()
    assert "taken out" not in await_the_server(gdb, "running")
    assert_goes_on(gdb.program)
    assert "RECOVERED" in gdb.program.output


def test_gdb_detaches_after_a_longjmp_out_of_a_call(at_checkpoint):
    gdb = at_checkpoint(options=["--once"])
    assert "recover (" in gdb("delete", "tbreak recover", "print leap(0, 2, 3, 4.5)")
    assert "detached" in gdb("detach")
    assert "taken out" not in gdb.server.finish()
    assert_goes_on(gdb.program)
    assert "RECOVERED" in gdb.program.output


def test_a_refused_detach_is_not_carried_out_later(checked, spawn, serve, connect):
    file = checked("abandoned", flags=["-O1"])
    program = spawn(file, "attached")
    pid = int(program.expect(r"WAITING (\d+)\n")[1])
    server = serve(options=["--multi"])
    gdb = connect(server, file, mode="extended-remote")
    gdb(f"attach {pid}", "tbreak ready")
    program.send("\n")
    assert "ready (" in gdb("continue")
    enter_call(gdb, "breakpoint")
    assert "detached]" not in gdb("detach")
    gdb("delete", "finish", "finish")
    assert "checkpoint (" in gdb("tbreak checkpoint", "continue")
    gdb("disconnect")
    server.expect(REOPENED)
    second = connect(server, file, mode="extended-remote")
    assert "checkpoint (" in second("backtrace")
    assert "detached]" in second("detach")
    assert_goes_on(program)


@pytest.mark.parametrize("situation", ["running", "nested", "crashed"])
def test_gdb_is_killed_in_a_call_and_another_detaches(at_checkpoint, connect, situation):
    gdb = at_checkpoint()
    enter_call(gdb, situation)
    gdb.process.kill()
    gdb.server.expect(REOPENED)
    assert "detached" in connect(gdb.server, gdb.file)("detach")
    assert_goes_on(gdb.program)


@pytest.mark.parametrize("situation", ["breakpoint", "nested", "crashed"])
def test_gdb_detaches_in_a_call(at_checkpoint, situation):
    gdb = at_checkpoint()
    enter_call(gdb, situation)
    assert "detached" in gdb("detach")
    assert_goes_on(gdb.program)


@pytest.mark.parametrize("situation", ["running", "breakpoint"])
def test_trapline_is_terminated_in_a_call(at_checkpoint, situation):
    gdb = at_checkpoint()
    enter_call(gdb, situation)
    gdb.server.process.terminate()
    await_the_server(gdb, situation)
    assert_goes_on(gdb.program)


@pytest.fixture
def relayed(at_checkpoint, own):
    return at_checkpoint(options=["--once"], via=lambda server: own(Relay(server)))


def assert_survives_the_cut(gdb, command):
    """gdb 13 may crash when its link goes at such a moment, so nothing waits for its prompt."""
    gdb.send(f"{command}\n")
    gdb.server.behind.finish()
    assert gdb.server.has_cut
    print(gdb.server.packets)  # This is shown if the test fails.
    assert_goes_on(gdb.program)


@pytest.mark.parametrize(
    ("packet", "forward", "skipped"),
    [
        *(pytest.param("G", True, n, id=f"after-register-{n + 1}") for n in (0, 3, 5, 6, 7)),
        pytest.param(RESUME, False, 0, id="before-the-resume"),
        pytest.param(RESUME, True, 0, id="after-the-return"),
        pytest.param("G", True, 10, id="while-restoring"),
    ],
)
def test_the_client_vanishes_half_way_through_a_call(relayed, packet, forward, skipped):
    relayed("delete")
    relayed.server.cut_after(packet, forward, skipped)
    assert_survives_the_cut(relayed, f"print outer{ARGUMENTS}")


@pytest.mark.skipif(CPU == "riscv64", reason="gdb 13 has no displaced stepping for RISC-V")
@pytest.mark.parametrize("forward", [False, True], ids=["before-the-step", "after-the-step"])
def test_the_client_vanishes_half_way_through_a_displaced_step(relayed, forward):
    relayed("set displaced-stepping on")
    relayed.server.cut_after(RESUME, forward)
    assert_survives_the_cut(relayed, "stepi")
    assert any(packet.startswith(("P", "G")) for packet in relayed.server.packets)


@pytest.mark.parametrize("earlier", [[], [f"print outer{ARGUMENTS}"]], ids=["alone", "after-call"])
def test_a_register_that_the_user_set_stays_set(at_checkpoint, connect, earlier):
    register = {"x86_64": "$rdi", "aarch64": "$x0", "riscv64": "$a0"}[CPU]
    gdb = at_checkpoint()
    gdb("delete", *earlier, f"set var {register} = 77", "set var first = 77", "disconnect")
    gdb.server.expect(REOPENED)
    second = connect(gdb.server, gdb.file)
    assert second.number(register) == 77
    assert "detached" in second("detach")
    assert_goes_on(gdb.program)
