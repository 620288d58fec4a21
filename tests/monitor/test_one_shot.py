import json
import signal

import pytest

from tests.rig.inquiry import ask, trapline
from tests.rig.machine import TRAPLINE

board = pytest.mark.board


@board
@pytest.mark.smoke
def test_one_command_and_the_process_goes_on(service, build):
    program = service(program=build("waiters.c"))
    done = trapline("--monitor", "threads", "--attach", program.program_pid)
    assert done.returncode == 0
    assert done.stdout.startswith("Thread") and "deadlock cycle" in done.stdout
    assert "RESULT read 1" in program.release()


@board
def test_counting_while_the_process_runs(service):
    program = service()
    earlier = ["--monitor", "monitor perf start cs", "--after", "0.2"]
    (count,) = ask("perf", "--attach", program.program_pid, *earlier)["events"]
    assert count["event"] == "cs" and count["total"] == count["last"] > 0
    assert "RESULT read 1, interrupts 0" in program.release()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_progress_and_interruption(service, spawn, number):
    program = service()
    inquiry = spawn(TRAPLINE, "--monitor=threads", "--after=999", "--attach", program.program_pid)
    inquiry.expect(r"Letting the process run: \d+%")
    inquiry.process.send_signal(number)
    assert inquiry.finish().endswith("interrupted\n")
    assert "RESULT read 1, interrupts 0" in program.release()


def test_a_process_that_ends_meanwhile(service, spawn):
    program = service()
    inquiry = spawn(TRAPLINE, "--monitor=threads", "--after=999", "--attach", program.program_pid)
    inquiry.expect("Attached")
    program.release()
    assert "ended after" in inquiry.finish()
    assert inquiry.status == 1


def test_a_mistyped_command_attaches_to_nothing(service):
    done = trapline("--monitor", "thread", "--json", "--attach", service().program_pid)
    assert done.returncode == 1
    assert "Did you mean 'threads'" in json.loads(done.stdout)["error"]
    assert "Attached" not in done.stderr


def test_help_needs_no_process():
    assert "perf start [EVENT...]" in [command["usage"] for command in ask("help")["commands"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--monitor perf start --attach 7", "one quoted command"),
        ("--monitor threads --attach :1 7", "no COMM"),
        ("--monitor threads --attach", "one process id"),
        ("--monitor threads", "No process"),
        ("--monitor threads --after soon --attach 7", "not 'soon'"),
        ("--json :1 prog", "go with --monitor"),
        ("--core core --attach :1 7", "cannot be combined"),
        ("--core core :1 prog argument", "no use for 'argument'"),
    ],
)
def test_usage_errors_name_their_cause(line, cause):
    done = trapline(*line.split())
    assert done.returncode == 1 and cause in done.stderr
