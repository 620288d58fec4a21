"""gdb's machine interface, driven as IDEs drive it."""

import re

import pytest

from tests.rig.machine import GDB
from tests.rig.processes import Child


class Mi(Child):
    def __call__(self, command):
        self.send(f"{command}\n")
        result = self.expect(r"(?m)^(\^[^\n]*)\n")[1]
        assert not result.startswith("^error"), result
        return result

    def stop(self):
        return self.expect(r"\*stopped[^\n]*\n")[0]

    def resume(self, command):
        self(command)
        return self.stop()


@pytest.fixture
def mi(own):
    def mi(server, program, mode="remote"):
        client = own(Mi([*GDB, "-nx", "-q", "--interpreter=mi", program]))
        client("-gdb-set mi-async on")
        client("-gdb-set sysroot /")
        client(f"-target-select {mode} 127.0.0.1:{server.port}")
        return client

    return mi


def test_a_launch(mi, serve, build):
    server = serve(build("crew.c"), options=["--once"])
    ide = mi(server, build("crew.c"))
    ide("-break-insert -t assembled")
    assert 'func="assembled"' in ide.resume("-exec-continue")
    assert len(re.findall(r'state="stopped"', ide("-thread-info"))) == 5
    assert 'func="worker"' in ide("-stack-list-frames --thread 3")
    assert 'value="2"' in ide("-var-create --thread 3 --frame 0 v * mine")
    assert "unavailable" not in ide("-data-list-register-values --thread 1 x")
    assert "function-finished" in ide.resume("-exec-finish --thread 1")
    ide("-break-watch total")
    assert "watchpoint-trigger" in ide.resume("-exec-continue")
    ide("-gdb-exit")
    server.finish()
    assert server.status == 0


def test_run_pause_and_run_on(mi, serve, build):
    server, program = serve(options=["--multi"]), build("stubborn.c")
    ide = mi(server, program, "extended-remote")
    ide(f"-gdb-set remote exec-file {program}")
    ide("-exec-arguments block")
    ide("-exec-run")
    server.expect("running")
    assert 'signal-name="SIGINT"' in ide.resume("-exec-interrupt")
    ide("-data-evaluate-expression done=1")
    assert "exited-normally" in ide.resume("-exec-continue")
    server.expect("RESULT 0")
