import os

from tests.rig.machine import TRAPLINE
from tests.rig.processes import Child
from tests.rig.tools import PWNTOOLS_PYTHON

EXPLOIT = """
import sys
from pwn import context, gdb

context.terminal = [sys.argv[2]]
commands = "break main\\ncontinue\\nset var words[1][0] = 'B'\\ncontinue\\nquit"
tube = gdb.debug([sys.argv[1], "A b"], gdbscript=commands, env={"COLOUR": "red"})
print(tube.recvuntil(b"END").decode())
"""


def test_gdb_debug(own, build, tmp_path):
    (tmp_path / "gdbserver").symlink_to(TRAPLINE)
    terminal = tmp_path / "terminal"
    terminal.write_text(f'#!/bin/sh\nexec sh -c "$*" </dev/null >{tmp_path}/gdb.log 2>&1\n')
    terminal.chmod(0o755)
    (tmp_path / ".pwn.conf").write_text("[update]\ninterval=never\n")
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": tmp_path, "TERM": "dumb"}
    command = [PWNTOOLS_PYTHON, "-c", EXPLOIT, build("report.c"), terminal]
    printed = own(Child(command, env={**environment, "PWNLIB_NOTERM": "1"})).finish()
    assert f"ARGS <{b'B b'.hex()}>\nCOLOUR [red]\n" in printed
