"""What tests rely on when they run a command, here or on a board."""

import random
import signal
import subprocess

import pytest

from tests.rig.machine import CPU, THERE, TIMEOUT, TRAPLINE, run_there

pytestmark = pytest.mark.board


def shell(script, **how):
    return subprocess.run([*THERE, "sh", "-c", script], capture_output=True, timeout=TIMEOUT, **how)


@pytest.mark.smoke
def test_trapline_starts_on_the_cpu_under_test():
    assert run_there("uname", "-m") == f"{CPU}\n"
    assert run_there(TRAPLINE, "--version").startswith("trapline ")


def test_streams_and_status_come_back():
    data = random.Random(1).randbytes(1 << 20)
    done = shell("cat; echo said >&2; exit 7", input=data)
    assert (done.stdout == data, done.stderr, done.returncode) == (True, b"said\n", 7)


@pytest.mark.skipif(not THERE, reason="here the command stays a zombie until its output has ended")
def test_output_can_outlast_the_command():
    assert shell("(while kill -0 $$; do :; done; echo late) &", input=b"").stdout == b"late\n"


def test_files_are_shared_and_programs_are_dynamic(tmp_path, build):
    run_there("sh", "-c", f"{build('counter.c')} > {tmp_path}/out")
    assert (tmp_path / "out").read_text() == "RESULT 55\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_pid_ends_the_command(spawn, number):
    child = spawn("sh", "-c", "echo $$; exec cat")
    assert int(child.expect(r"(\d+)\n")[1]) == child.pid
    child.process.send_signal(number)
    assert child.process.wait(TIMEOUT) == -number
    assert shell(f"while [ -e /proc/{child.pid} ]; do :; done", input=b"").returncode == 0
