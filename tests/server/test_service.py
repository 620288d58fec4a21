"""The server's life, as launchers see it."""

import os
import re
import select
import signal
import threading
import tty
from contextlib import closing

import pytest

from tests.rig.machine import GDB, TRAPLINE
from tests.rig.processes import Child, Gdb, Server
from tests.rig.protocol import stop_fields
from tests.rig.tools import GDB_WITHOUT_XML, LLDB, eventually, is_gone, root_only, status

CONNECTED = r"Listening on port \d+\nRemote debugging from host 127\.0\.0\.1, port \d+\n"


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        (["exit", 0], "\nChild exited with status 0\n"),
        (["exit", 3], "\nChild exited with status 3\n"),
        (["raise", 9], "\nChild terminated with signal = 0x9 (SIGKILL)\n"),
    ],
)
def test_the_status_lines_of_a_run(debug, build, arguments, ending):
    program = build("ending.c")
    gdb = debug(program, *arguments)
    gdb("continue")
    lines = rf"Process {re.escape(str(program))} created; pid = \d+\n{CONNECTED}{re.escape(ending)}"
    assert re.fullmatch(lines, gdb.server.finish())
    assert gdb.server.status == 0


def test_the_status_lines_of_an_attach(service, serve, connect):
    pid = service().pid
    server = serve("--attach", pid)
    connect(server)("detach")
    lines = f"Attached; pid = {pid}\n{CONNECTED}Detaching from process {pid}\n"
    assert re.fullmatch(lines, server.finish())
    assert server.status == 0


@pytest.fixture
def failure(own):
    def failure(*arguments, **how):
        child = own(Server(*arguments, **how))
        output = child.finish()
        assert child.status == 1
        assert output.endswith("Exiting\n")
        assert "Traceback" not in output and "Listening" not in output
        return output

    return failure


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (None, 0, "No such file"),
        ("text", 0o644, "Permission denied"),
        ("#!/no/such/interpreter\n", 0o755, "interpreter"),
        ("\x7fELF", 0o755, "format"),
    ],
)
def test_a_program_that_cannot_be_run(failure, tmp_path, content, mode, cause):
    program = tmp_path / "program"
    if content:
        program.write_text(content)
        program.chmod(mode)
    output = failure(program)
    assert str(program) in output and cause in output


def test_a_wrapper_that_fails(failure, build):
    assert "code 1" in failure(build("counter.c"), options=["--wrapper", "false", "--"])


def test_a_busy_port(serve, own, build):
    port = serve(options=["--multi"]).port
    second = own(Child([TRAPLINE, f"127.0.0.1:{port}", build("counter.c")]))
    output = second.finish()
    assert second.status == 1
    assert str(port) in output and "in use" in output and output.endswith("Exiting\n")
    assert "created" not in output


def test_a_process_that_does_not_exist(failure):
    assert "No such process" in failure("--attach", 0x7FFFFFF0)


def test_a_process_that_is_traced_already(failure, serve, service):
    pid = service().pid
    first = serve("--attach", pid)
    assert f"already traced by process {first.pid}" in failure("--attach", pid)


def test_a_zombie(failure, spawn):
    pid = spawn("true").pid
    eventually(lambda: is_gone(pid))
    assert "zombie" in failure("--attach", pid)


@root_only
def test_a_process_of_another_user(failure, spawn):
    other = spawn("setpriv", "--reuid=65534", "sh", "-c", "echo started; read line")
    other.expect("started")
    output = failure("--attach", other.pid, prefix=["setpriv", "--bounding-set=-sys_ptrace"])
    assert "another user" in output and "SYS_PTRACE" in output


def debug_counter(gdb):
    assert "amount=3" in gdb("break add if amount == 3", "continue")
    assert "exited normally" in gdb("continue")


@pytest.mark.parametrize("comm", ["-", "stdio"])
def test_stdio(own, build, comm):
    gdb = own(Gdb(build("counter.c")))
    gdb("set sysroot /", f"target remote | {TRAPLINE} {comm} {build('counter.c')}")
    debug_counter(gdb)
    gdb.wait_for("Remote debugging using stdio")
    gdb.wait_for("RESULT 55")


def test_a_greeting_sent_again_during_a_slow_start_is_answered_once(own, build):
    server = own(Child([TRAPLINE, "-", build("counter.c")]))
    server.send("+" + "$qSupported#37" * 3 + "+$vMustReplyEmpty#3a")
    server.expect(r"\$#00")
    assert server.output.count("PacketSize") == 1


def test_a_unix_socket(own, build, tmp_path):
    server = own(Child([TRAPLINE, "unix:socket", build("counter.c")], cwd=tmp_path))
    server.expect("Listening on")
    gdb = own(Gdb(build("counter.c")))
    gdb("set sysroot /", f"cd {tmp_path}", "target remote socket")
    debug_counter(gdb)
    assert "RESULT 55" in server.finish()
    assert not (tmp_path / "socket").exists()


@pytest.fixture
def null_modem():
    """The names of two terminals that are wired to each other."""
    (left, near), (right, far), (stop, stopper) = os.openpty(), os.openpty(), os.pipe()
    tty.setraw(near)
    tty.setraw(far)

    def relay():
        while stop not in (ready := select.select([left, right, stop], [], [])[0]):
            for end in ready:
                os.write(right if end == left else left, os.read(end, 4096))

    (thread := threading.Thread(target=relay, daemon=True)).start()
    yield os.ttyname(near), os.ttyname(far)
    os.close(stopper)
    thread.join()
    for descriptor in (left, near, right, far, stop):
        os.close(descriptor)


def test_a_serial_line(null_modem, own, build):
    server = own(Child([TRAPLINE, null_modem[0], build("counter.c")]))
    server.expect("Remote debugging using")
    gdb = own(Gdb(build("counter.c")))
    gdb("set sysroot /", f"target remote {null_modem[1]}")
    debug_counter(gdb)
    server.expect("RESULT 55")


def test_the_next_client_finds_the_program_without_the_last_ones_points(debug, connect, build):
    program = build("counter.c")
    first = debug(program)
    first("set breakpoint always-inserted on", "break add if amount > 3", "continue", "watch total")
    first.process.kill()
    first.server.expect("Listening on port")
    second = connect(first.server, program)
    assert second.number("total") == 6
    assert "exited normally" in second("continue")
    assert "RESULT 55" in first.server.finish()


def test_a_client_that_leaves_while_the_program_runs(serve, raw, build):
    server = serve(build("stubborn.c"), "block")
    first = raw(server)
    first.send("vCont;c")
    server.expect("running")
    first.close()
    assert stop_fields(raw(server).first_stop)["thread"].endswith(f".{server.program_pid:x}")


@pytest.mark.parametrize("client", [GDB, GDB_WITHOUT_XML], ids=["gdb", "gdb 18"])
def test_a_second_gdb_is_told_why_it_is_not_served(debug, connect, build, client):
    first = debug(build("counter.c"))
    second = connect(first.server, gdb=client)
    assert "trapline is already serving a client from host 127.0.0.1, port" in second.greeting
    first.server.expect("trapline: turned away a client from host 127.0.0.1")
    first("disconnect")
    assert "main ()" in second(f"target remote 127.0.0.1:{first.server.port}")


def test_a_second_client_that_is_lldb_is_told_too_and_kills_nothing(debug, own, build):
    first = debug(build("counter.c"))
    steps = ["-o", f"gdb-remote 127.0.0.1:{first.server.port}", "-k", "kill", "-k", "quit"]
    printed = own(Child([LLDB, "--no-lldbinit", "--batch", *steps])).finish()
    assert "stop reason = trapline is already serving a client" in printed
    debug_counter(first)


def test_once(debug, build):
    gdb = debug(build("counter.c"), options=["--once"])
    gdb("disconnect")
    assert gdb.server.finish().count("Listening") == 1
    assert gdb.server.status == 0
    assert is_gone(gdb.server.program_pid)


def test_kill_ends_the_server(debug, build):
    gdb = debug(build("crew.c"), until="assembled")
    gdb("kill")
    assert "RESULT" not in gdb.server.finish()
    assert gdb.server.status == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_launched_program_does_not_outlive_the_server(debug, build, number):
    server = debug(build("stubborn.c"), "block").server
    server.process.send_signal(number)
    assert "running" not in server.finish()
    eventually(lambda: is_gone(server.program_pid))


def test_an_attached_program_outlives_the_server(service, serve, connect, build):
    child = service()
    gdb = connect(serve("--attach", child.pid), build("service.c"))
    gdb("set breakpoint always-inserted on", "break tick", "continue")
    gdb.server.close()
    assert "RESULT read 1" in child.release()


@pytest.fixture
def report(serve, raw, build):
    def report(*arguments, **how):
        server = serve(build("report.c"), *arguments, **how)
        assert raw(server)("vCont;c").startswith("W00")
        return server.expect("ARGS.*END\n")[0]

    return report


@pytest.mark.parametrize(
    "options", [[], ["--no-startup-with-shell"], ["--wrapper", "env", "--"]], ids=str
)
def test_arguments_arrive_exactly(report, options):
    words = ["", "a b", "$HOME", "*", "'\"\\", "\n", "--once", "--", ">x", os.fsdecode(b"\xff")]
    expected = "".join(f" <{os.fsencode(word).hex()}>" for word in words)
    assert f"ARGS{expected}\n" in report(*words, options=options)


def test_no_escape_args(report):
    assert f"ARGS <{b'42'.hex()}>\n" in report("$((6*7))", options=["--no-escape-args"])


def test_the_program_inherits_nothing_of_the_servers(report, spawn, build):
    assert re.search("INHERITED.*\n", spawn(build("report.c")).finish())[0] in report()


def test_a_wrapper(report):
    assert "COLOUR [red]" in report(options=["--wrapper", "env", "COLOUR=red", "--"])


def test_randomisation(report):
    assert "RANDOM 0" in report()
    assert "RANDOM 1" in report(options=["--no-disable-randomization"])


@pytest.mark.parametrize("names", ["vCont", "vConts", "T", "Tthread", "qC", "threads"])
def test_gdb_copes_with_disabled_packets(debug, build, names):
    debug_counter(debug(build("counter.c"), options=[f"--disable-packet={names}"]))


def test_disabled_packets_are_gone(serve, raw, build):
    client = raw(serve(build("counter.c"), options=["--disable-packet=threads"]))
    assert client("vCont?") == client("qC") == client("qfThreadInfo") == ""
    assert "thread:" not in client.first_stop


def test_debug_output(debug, build, tmp_path):
    options = ["--debug=all", f"--debug-file={tmp_path}/log"]
    gdb = debug(build("counter.c"), options=options)
    gdb("continue")
    assert "qSupported" not in gdb.server.finish()
    assert "qSupported" in (tmp_path / "log").read_text()


def test_plain_debug_logs_the_threads(debug, build):
    gdb = debug(build("counter.c"), options=["--debug"])
    gdb("continue")
    assert gdb.server.finish().count(str(gdb.server.program_pid)) > 1


def test_forward_output(debug, build):
    gdb = debug(build("chatter.c"), options=["--forward-output"])
    assert re.search(r"out \$#}\* 100%s\nerr\n.*spoken", gdb("break spoken", "continue"), re.S)
    speech = "".join(f"line {i} of a long speech\n" for i in range(5000))
    assert f"{speech}last words[Inferior 1" in gdb("continue")
    assert "speech" not in gdb.server.finish()


def test_forward_output_leaves_a_calls_value_intact(debug, build):
    gdb = debug(build("chatter.c"), options=["--forward-output"])
    assert gdb('print (int) printf("12345\\n")') == "12345\n$1 = 6\n"


def test_forward_output_loses_nothing_in_non_stop_mode(debug, build):
    gdb = debug(build("chatter.c"), options=["--forward-output"], setup=["set non-stop on"])
    gdb("continue &")
    assert "line 4999 of a long speech\nlast words" in gdb.server.finish()


def test_forward_output_after_a_detach(debug, build):
    gdb = debug(build("chatter.c"), options=["--forward-output"])
    gdb("detach")
    assert "line 4999 of a long speech\nlast words" in gdb.server.finish()


def test_no_kill_spares_an_attached_process(service, serve, connect, build):
    child = service()
    gdb = connect(serve("--attach", child.pid, options=["--no-kill"]), build("service.c"))
    gdb("break tick", "continue", "kill")
    assert status(child.pid, "TracerPid") == "0"
    assert "RESULT read 1" in child.release()


def test_no_kill_does_not_spare_a_launched_program(debug, build):
    gdb = debug(build("counter.c"), options=["--no-kill"])
    gdb("kill")
    assert "RESULT" not in gdb.server.finish()


def test_where_ptrace_is_forbidden(failure, build):
    assert "SYS_PTRACE" in failure(build("counter.c"), prefix=[build("forbid.c"), "ptrace"])


def test_where_randomisation_cannot_be_switched_off(serve, connect, build):
    server = serve(build("counter.c"), prefix=[build("forbid.c"), "personality"])
    assert "randomization" in server.output
    debug_counter(connect(server, build("counter.c")))


def test_where_perf_is_forbidden(serve, connect, build):
    server = serve(build("counter.c"), prefix=[build("forbid.c"), "perf_event_open"])
    gdb = connect(server, build("counter.c"))
    assert "New value = 1" in gdb("hbreak main", "continue", "watch total", "continue")


def test_a_script_as_the_program(serve, connect, tmp_path):
    (script := tmp_path / "a script").write_text("#!/bin/sh\n/bin/echo RESULT $(echo $1)\n")
    script.chmod(0o755)
    server = serve(script.name, "word", cwd=tmp_path)
    assert "exited normally" in connect(server)("continue")
    server.expect("RESULT word\n")


def test_the_program_reads_the_servers_input(serve, connect, build):
    server = serve(build("service.c"))
    server.send("x")
    assert "exited normally" in connect(server, build("service.c"))("continue")
    server.expect("RESULT read 1")


def test_a_program_that_is_killed_while_no_client_is_there(serve, build):
    server = serve(build("counter.c"))
    os.kill(server.program_pid, signal.SIGKILL)
    assert "SIGKILL" in server.finish()


def test_clients_of_different_kinds_follow_each_other(debug, connect, raw, build):
    program = build("crew.c")
    gdb = debug(program, until="assembled")
    gdb("disconnect")
    # gdb fails an assertion of its own if it finds several stopped threads in non-stop mode.
    with closing(raw(gdb.server)) as unfinished:
        assert unfinished("QNonStop:1") == "OK"
        assert unfinished("?").startswith("T")
    for how in ({"gdb": GDB_WITHOUT_XML}, {}):
        gdb = connect(gdb.server, program, **how)
        assert len(gdb.threads()) == 5
        assert "(running)" not in gdb("info threads")
        gdb("disconnect")
    assert "exited normally" in connect(gdb.server, program)("continue")


def test_a_program_outlives_a_detach_with_dprintf_in_place(debug, build):
    gdb = debug(build("counter.c"))
    gdb("set dprintf-style agent", "set breakpoint always-inserted on")
    gdb(r'dprintf add,"adding %d\n", amount', "detach")
    gdb.server.expect("RESULT 55\n")
