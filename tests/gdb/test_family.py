"""Fork, vfork, clone and exec."""

import pytest

from tests.rig.tools import needs_catch_syscall

pytestmark = pytest.mark.board

from_any_thread = pytest.mark.parametrize("where", ["main", "thread"])
NO_HARDWARE = ["--disable", "hardware"]


def result(gdb):
    return gdb.server.expect(r"RESULT (.*?)\n")[1]


@from_any_thread
@pytest.mark.parametrize("how", ["fork", "vfork", "clone"])
def test_a_child_that_is_let_go_has_no_traps(debug, build, how, where):
    gdb = debug(build("family.c"), how, where, options=NO_HARDWARE)
    assert "in_both ()" in gdb("break in_both", "continue")
    assert " in act (" in gdb("backtrace 2")
    assert "exited normally" in gdb("continue")
    assert result(gdb) == "exit 7"


@pytest.mark.parametrize("how", ["fork", "vfork"])
def test_a_child_that_is_let_go_has_no_triggers(debug, build, how):
    gdb = debug(build("family.c"), how, "main")
    assert "in_both ()" in gdb("hbreak in_both", "watch touched", "continue")
    gdb("delete", "continue")
    assert result(gdb) == "exit 7"


@pytest.mark.parametrize("how", ["fork", "vfork"])
def test_a_client_that_knows_no_fork_events(debug, build, how):
    setup = [f"set remote {event}-event-feature-packet off" for event in ("fork", "vfork")]
    gdb = debug(build("family.c"), how, "main", options=NO_HARDWARE, setup=setup)
    assert "in_both ()" in gdb("break in_both", "continue")
    assert "exited normally" in gdb("continue")
    assert result(gdb) == "exit 7"


@from_any_thread
@pytest.mark.parametrize("how", ["fork", "vfork"])
def test_following_the_child(debug, build, how, where):
    gdb = debug(build("family.c"), how, where, options=NO_HARDWARE)
    assert "in_both ()" in gdb("set follow-fork-mode child", "break in_both", "continue")
    assert " in in_child (" in gdb("backtrace 2")
    assert "exited with code 07" in gdb("continue")
    assert result(gdb) == "exit 7"


def test_a_watchpoint_follows_the_child(debug, build):
    gdb = debug(build("family.c"), "fork", "main")
    assert "New value = 1" in gdb("set follow-fork-mode child", "watch touched", "continue")
    assert " in in_child (" in gdb("backtrace 2")


@from_any_thread
@pytest.mark.parametrize("how", ["fork", "vfork"])
def test_keeping_both(debug, build, how, where):
    gdb = debug(build("family.c"), how, where, mode="extended-remote")
    gdb("set detach-on-fork off", "set schedule-multiple on", "break in_both", "continue")
    assert gdb.number("$_inferior") == 2
    assert "exited with code 07" in gdb("continue")
    assert "in_both ()" in gdb("inferior 1", "continue")
    assert "exited normally" in gdb("continue")
    assert result(gdb) == "exit 7"


@pytest.mark.parametrize("how", ["fork", "vfork"])
def test_catching(debug, build, how):
    gdb = debug(build("family.c"), how, "thread")
    assert f"({how}ed process " in gdb(f"catch {how}", "continue")
    assert "exited normally" in gdb("continue")
    assert result(gdb) == "exit 7"


@pytest.mark.parametrize("how", ["fork", "vfork"])
def test_killing_at_a_fork_ends_both(debug, build, how):
    gdb = debug(build("family.c"), how, "main", build("counter.c"))
    assert "killed" in gdb(f"catch {how}", "continue", "kill")
    assert "RESULT" not in gdb.server.finish()


@pytest.mark.parametrize("how", ["fork", "vfork"])
def test_detaching_at_a_fork_frees_both(debug, build, how):
    gdb = debug(build("family.c"), how, "main", options=NO_HARDWARE)
    assert "detached" in gdb(f"catch {how}", "break in_both", "continue", "detach")
    assert result(gdb) == "exit 7"


@from_any_thread
def test_exec(debug, build, where):
    gdb = debug(build("family.c"), "exec", where, build("counter.c"))
    assert f"exec'd {build('counter.c')}" in gdb("catch exec", "continue")
    assert "amount=3" in gdb("break add if amount == 3", "continue")
    assert len(gdb.threads()) == 1
    assert "New value = 6" in gdb("watch total", "continue")
    assert "exited normally" in gdb("delete", "continue")


@pytest.mark.parametrize("how", ["fork", "vfork", "spawn"])
def test_following_a_child_into_another_program(debug, build, how):
    gdb = debug(build("family.c"), how, "thread", build("counter.c"))
    assert "amount=1" in gdb("set follow-fork-mode child", "break add", "continue")
    assert "exited normally" in gdb("delete", "continue")
    gdb.server.expect("RESULT 55\n.*RESULT exit 0\n")


def test_exec_of_the_same_program_gets_its_breakpoints_again(debug, build):
    program = build("family.c")
    gdb = debug(program, "exec", "thread", program, "fork", "main", options=NO_HARDWARE)
    assert "in_both ()" in gdb("break in_both", "continue")
    assert "in_both ()" in gdb("continue")
    assert "exited normally" in gdb("continue")
    assert result(gdb) == "exit 7"


def test_a_failed_exec(debug, build):
    gdb = debug(build("family.c"), "exec", "thread", "/no/such/program")
    assert "exited with code 07" in gdb("continue")


@pytest.mark.parametrize("how", ["fork", "vfork", "clone", "spawn"])
def test_stepping_over_the_call(debug, build, how):
    gdb = debug(build("family.c"), how, "thread", "/bin/true", until="act", options=NO_HARDWARE)
    for _ in range(8):
        if "waitpid(" in gdb("next"):
            break
    assert "in_both();" in gdb("next")
    assert gdb.number("status") == 0


@needs_catch_syscall
def test_system_calls_are_caught_across_an_exec(debug, build):
    gdb = debug(build("family.c"), "exec", "thread", build("counter.c"))
    assert "call to syscall execve" in gdb("catch syscall execve write", "continue")
    assert "returned from syscall execve" in gdb("continue")
    assert "call to syscall write" in gdb("continue")


@pytest.mark.parametrize("ending", ["exit", "exec"])
def test_the_child_of_a_thread_that_is_killed_in_fork_runs_on(serve, connect, build, ending):
    program, server = build("busy_forks.c"), serve(options=["--multi", *NO_HARDWARE])
    gdb = connect(server, program, [f"set remote exec-file {program}"], "extended-remote")
    gdb("break in_child")
    for _ in range(3):
        gdb(f"file {program}", f"set remote exec-file {program}")
        assert "exited normally" in gdb(f"run {ending}")
        assert result(gdb) == "0 unfinished"
