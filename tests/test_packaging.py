"""Installed as users install it, trapline debugs a real program that gdb has no copy of."""

import os
import re
import subprocess
import sys

import pytest

from tests.rig.machine import ROOT
from tests.rig.processes import Child

pytestmark = pytest.mark.timeout(600)


def run(*command, cwd):
    subprocess.run(command, check=True, cwd=cwd)


def wheel(directory):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT, cwd=directory)
    return next(directory.glob("trapline-*-py3-none-any.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy of the project is not a git repository")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_installation_debugs_python(source, tmp_path, own, connect):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    run(*pip, "install", "--quiet", "--no-compile", source(tmp_path), cwd=tmp_path)

    script = "import ssl; ssl.create_default_context(); print('RESULT', ssl.OPENSSL_VERSION)"
    command = [venv / "bin/trapline", "127.0.0.1:0", "/usr/bin/python3", "-c", script]
    server = own(Child(command, cwd=tmp_path, env={"PATH": os.defpath}))
    server.port = int(server.expect(r"Listening on port (\d+)\n")[1])
    gdb = connect(server)
    assert re.search(r"in SSL_CTX_new \(\) from target:", gdb("break SSL_CTX_new", "continue"))
    assert "Py_RunMain" in gdb("backtrace")
    assert "exited normally" in gdb("delete", "continue")
    assert "RESULT OpenSSL" in server.finish()
    assert server.status == 0
