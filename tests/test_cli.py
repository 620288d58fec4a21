import logging
import random
import subprocess
import sys
from ipaddress import ip_network

import pytest

from stub import __version__, diagnostics
from stub.cli import configure
from stub.server.address import StdioAddress, TcpAddress
from stub.targets.api.requests import Launch


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("TRAPLINE_ALLOW", "SSH_CONNECTION", "SSH_CLIENT", "SUDO_UID"):
        monkeypatch.delenv(name, raising=False)
    yield
    diagnostics.set_debug("all", False)
    diagnostics.set_debug_format("none")
    logging.getLogger("trapline").handlers.pop().close()


def parse(line):
    return configure(line.split())


def test_defaults():
    settings = parse(":1234 ./prog a b")
    assert settings.address == TcpAddress("", 1234)
    assert settings.launch == Launch(b"./prog", (b"a", b"b"))
    assert settings.attach is None
    assert not (settings.multi or settings.once or settings.forward_output or settings.no_kill)
    assert not (settings.disabled or settings.disabled_packets)


@pytest.mark.parametrize("flag", ["multi", "once", "forward-output", "no-kill"])
@pytest.mark.parametrize("line", ["--{} :1 prog", ":1 --{} prog"])
def test_switches_come_before_or_after_comm(flag, line):
    assert getattr(parse(line.format(flag)), flag.replace("-", "_"))


@pytest.mark.parametrize(
    "line",
    ["--attach :1 42", ":1 --attach 42", "--attach :1 0x2A", "--att :1 042 --once"],
)
def test_attach(line):
    settings = parse(line)
    assert (settings.attach, settings.launch.program) == (42, b"")


def test_everything_from_the_program_on_is_the_programs():
    words = ["--help", "--", "--d", "--attach", "", "a b", "-", "--wrapper", "\udcff"]
    settings = configure(["-", "prog", *words])
    assert settings.address == StdioAddress()
    assert settings.launch.arguments == (*(word.encode() for word in words[:-1]), b"\xff")


def test_double_dash_makes_the_next_word_an_operand():
    assert parse("--once -- :1 prog").launch.program == b"prog"
    assert parse(":1 -- --once x").launch == Launch(b"--once", (b"x",))


def test_the_command_line_of_pwntools():
    settings = parse(
        "--multi --no-disable-randomization --wrapper env -i K=V --once -- localhost:0 prog -x"
    )
    wrapper = (b"env", b"-i", b"K=V", b"--once")
    assert settings.launch == Launch(b"prog", (b"-x",), wrapper, randomize=True)
    assert not settings.once


def test_launch_options_are_kept_without_a_program():
    launch = parse("--no-startup-with-shell --wrapper nice -- --multi :1").launch
    assert launch == Launch(b"", wrapper=(b"nice",), use_shell=False)


def test_the_last_of_a_pair_wins():
    line = "--no-disable-randomization --disable-randomization"
    line += " --no-startup-with-shell --startup-with-shell :1 prog"
    assert parse(line).launch == Launch(b"prog")


def test_unescaped_arguments_are_shell_text_if_there_is_a_shell():
    assert parse("--no-escape-args :1 prog *.c $A").launch.arguments == b"*.c $A"
    line = "--no-escape-args --no-startup-with-shell :1 prog *.c $A"
    assert parse(line).launch.arguments == (b"*.c", b"$A")


def test_disable():
    assert parse("--disable PERF --disable=hardware,perf :1 p").disabled == {"perf", "hardware"}


@pytest.mark.parametrize(
    ("option", "packets"),
    [
        ("--disable-packet=vcont,T", {"vCont", "T"}),
        ("--disable-packet vConts --disable-packet=qC", {"vConts", "qC"}),
        ("--disable-packet=threads,T", {"vCont", "Tthread", "qC", "qfThreadInfo", "T"}),
    ],
)
def test_disable_packet(option, packets):
    assert parse(f"{option} :1 prog").disabled_packets == packets


def test_bare_disable_packet_lists_the_choices(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        parse("--disable-packet")
    assert "qfThreadInfo" in capsys.readouterr().out


def test_access_flags_and_environment(monkeypatch):
    monkeypatch.setenv("TRAPLINE_ALLOW", "10.2.0.0/16")
    access = parse("--allow 10.0.0.1 --allow-user 4321 :1 prog").access
    assert access.networks == (ip_network("10.0.0.1"), ip_network("10.2.0.0/16"))
    assert access.guests == {4321}


@pytest.mark.parametrize(
    ("options", "components"),
    [
        ("--debug", {"threads"}),
        ("--debug=", {"threads"}),
        ("--debug=ALL,-threads", {*diagnostics.COMPONENTS} - {"threads"}),
        ("--remote-debug --event-loop-debug", {"remote", "event-loop"}),
        ("--remote-debug --debug=-all --debug", {"threads"}),
    ],
)
def test_debug(options, components):
    parse(f"{options} :1 prog")
    logs = {name: logging.getLogger(f"trapline.{name}") for name in diagnostics.COMPONENTS}
    assert {name for name, log in logs.items() if log.isEnabledFor(logging.DEBUG)} == components


def test_debug_file_and_format(tmp_path):
    parse(f"--debug-file={tmp_path}/log --debug-format timestamp --debug :1 prog")
    diagnostics.threads_log.debug("hello")
    time, _, message = (tmp_path / "log").read_text().split()
    assert float(time) > 0 and message == "hello"


def test_an_unwritable_debug_file_is_only_a_warning(tmp_path, capfd):
    assert parse(f"--debug-file={tmp_path}/no/log :1 prog").launch.program == b"prog"
    assert "No such file or directory" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMM is missing"),
        (":1", "nothing to debug"),
        ("./prog", "nothing to debug"),
        ("1234 prog", "write :1234"),
        (":70000 prog", "out of range"),
        ("--frob :1 prog", "unknown option '--frob'"),
        ("-once :1 prog", "unknown option '-once'"),
        ("--no :1 prog", "ambiguous"),
        ("--once=1 :1 prog", "--once"),
        ("--attach :1", "one process id after COMM"),
        ("--attach :1 5 6", "not 2: 5 6"),
        ("--attach :1 0", "'0' is not a process id"),
        ("--attach :1 99999999999", "not a process id"),
        ("--attach 42 :1", "write --attach COMM PID"),
        ("--wrapper env :1 prog", "--wrapper needs"),
        ("--wrapper -- :1 prog --", "--wrapper needs"),
        ("--allow", "--allow needs a value"),
        ("--allow --once :1 prog", "--allow needs a value"),
        ("--allow :1 prog x", "not an IP address"),
        ("--disable turbo :1 prog", "hardware"),
        ("--disable-packet=x :1 prog", "Tthread"),
        ("--debug=x :1 prog", "unknown debug option 'x'"),
        ("--debug-format=x :1 prog", "unknown debug format 'x'"),
    ],
)
def test_usage_errors_name_their_cause(line, cause, capfd):
    with pytest.raises(SystemExit, match=r"^1$"):
        parse(line)
    assert cause in capfd.readouterr().err


def test_any_command_line_gives_settings_or_a_usage_error():
    rng = random.Random(1)
    words = "-- - :1 7 prog = --attach --multi --wrapper --wrapper= --allow --allow= --allow=--"
    words += " --debug --debug=-- --disable --disable=-- --debug-format=-- --wrapper=-- -x ²"
    outcomes = set()
    for _ in range(500):
        line = rng.choices([*words.split(), ""], k=rng.randrange(3))
        try:
            outcomes.add(type(configure([*line, ":1", "7"])).__name__)
        except SystemExit as stop:
            outcomes.add(stop.code)
    assert outcomes == {"Settings", 1}


@pytest.mark.parametrize(
    ("flag", "text"), [("--help", "--allow-user"), ("--version", f"trapline {__version__}\n")]
)
def test_help_and_version_do_without_trio(flag, text):
    command = [sys.executable, "-X", "importtime", "-m", "stub", flag]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert text in result.stdout
    assert "stub.cli" in result.stderr and " trio" not in result.stderr
