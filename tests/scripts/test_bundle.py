import os
import platform
import shutil
import subprocess

import pytest

from tests.rig.machine import ROOT
from tests.rig.processes import Child

HOME = "odd: place"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    command = [
        ROOT / "scripts/bundle",
        platform.machine(),
        "--output",
        tmp_path_factory.mktemp("b"),
    ]
    return subprocess.check_output(command, text=True).strip()


@pytest.mark.timeout(600)
def test_it_debugs_on_a_root_with_only_busybox(archive, tmp_path, build, own, connect):
    for directory in ("bin", "proc", HOME):
        (tmp_path / directory).mkdir()
    shutil.copy(shutil.which("busybox"), tmp_path / "bin")
    shutil.copy(build("counter.c", "-static"), tmp_path / "bin")
    inside = ["unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    inside += [f"--root={tmp_path}", "/bin/busybox"]
    assert os.path.getsize(archive) < 25_000_000
    with open(archive) as packed:
        subprocess.run([*inside, "tar", "-xz", "-C", HOME], stdin=packed, check=True)
    home = tmp_path / HOME / "trapline"
    licensed = {path.name.partition("-")[0] for path in (home / "licenses").glob("**/*")}
    assert licensed >= {"trapline", "python3.13", "libc6", "libcapstone5", "trio", "COPYING", "GPL"}
    (tmp_path / "bin/gdbserver").symlink_to(f"/{HOME}/trapline/trapline")

    def serve(*command):
        environment = ["env", "-i", "odd.name=1", "PYTHONHOME=/nowhere"]
        server = own(Child([*inside, *environment, "/bin/gdbserver", "127.0.0.1:0", *command]))
        server.port = server.expect(r"Listening on port (\d+)\n")[1]
        return server

    server = serve("/bin/busybox", "env")
    assert "exited normally" in connect(server)("continue")
    assert server.expect(r"from host[^\n]*\n(.*)\nChild")[1] == "odd.name=1\nPYTHONHOME=/nowhere\n"

    # A page guard decodes instructions, so this needs capstone too.
    gdb = connect(serve("--disable=hardware", "/bin/counter"))
    assert "Old value = 0\nNew value = 1" in gdb("tbreak main", "c", "watch total", "continue")
    assert "exited normally" in gdb("delete", "continue")


def test_an_unknown_cpu_is_named():
    done = subprocess.run([ROOT / "scripts/bundle", "mips"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "'mips' is none of x86-64, aarch64, riscv64" in done.stderr
