"""Real programs, seen through /proc by a stand-in for the Process protocol."""

import functools
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from stub.targets import TargetError
from stub.targets.arch.x86 import architecture
from stub.targets.files.process_files import ProcessFiles
from stub.targets.linux.kernel import procfs
from tests.rig.tools import skip_unless_x86

PROGRAMS = Path(__file__).parent / "programs"
I386 = "/usr/i686-linux-gnu/lib"
I386_LINK = [f"-Wl,--dynamic-linker={I386}/ld-linux.so.2,--disable-new-dtags,-rpath={I386}"]

# The compiler, the program's flags, and a loader to run it with.
FLAVOURS = {
    "pie": ("gcc", [], None),
    "fixed-stripped": ("gcc", ["-no-pie", "-s"], None),
    "by-loader": ("gcc", ["-no-pie"], "/lib64/ld-linux-x86-64.so.2"),
    "i386": ("i686-linux-gnu-gcc", I386_LINK, None),
    "musl": ("musl-gcc", [], None),
    "musl-by-loader": ("musl-gcc", [], "/lib/ld-musl-x86_64.so.1"),
    "static": ("gcc", ["-static"], None),
    "static-stripped": ("gcc", ["-static", "-s"], None),
    "static-pie": ("gcc", ["-static-pie"], None),
    "static-pie-stripped": ("gcc", ["-static-pie", "-s"], None),
    "static-i386": ("i686-linux-gnu-gcc", ["-static"], None),
    "static-musl": ("musl-gcc", ["-static"], None),
}


class Host:
    """A running programs/host.c."""

    def __init__(self, flavour, build):
        self.compiler, flags, loader = FLAVOURS[flavour]
        self.build = build
        self.path = build(self.compiler, "host.c", "host", *flags)
        command = [loader, self.path] if loader else [self.path]
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.ask("local")
        self.pid = self.child.pid
        self.arch = architecture(4 if "i386" in flavour else 8, None)
        self.files = ProcessFiles(lambda: f"/proc/{self.pid}")
        self.memory = os.open(f"/proc/{self.pid}/mem", os.O_RDWR)

    def ask(self, command):
        self.child.stdin.write(os.fsencode(command) + b"\n")
        self.child.stdin.flush()
        answer = int(self.child.stdout.readline(), 16)
        assert answer, command
        return answer

    def plugin(self, name="plugin.so", *flags, source="plugin.c"):
        return self.build(self.compiler, source, name, "-shared", "-fPIC", *flags)

    def thread(self, prefix=""):
        pointer = self.ask(f"{prefix} pointer")
        return SimpleNamespace(process=self, thread_pointer=lambda: pointer)

    def executable(self):
        return procfs.link(self.pid, "exe")

    def auxv(self):
        return procfs.read(self.pid, "auxv")

    def regions(self):
        return procfs.regions(self.pid)

    def read_memory(self, address, length):
        try:
            return os.pread(self.memory, length, address)
        except (OSError, OverflowError):
            raise TargetError(f"cannot read memory at {address:#x}") from None

    def write_word(self, address, value):
        os.pwrite(self.memory, value.to_bytes(self.arch.word_size, "little"), address)


@pytest.fixture(scope="session")
def build_loader_program(tmp_path_factory):
    skip_unless_x86()

    @functools.cache
    def build(compiler, source, name, *flags):
        output = tmp_path_factory.mktemp("loader") / name
        command = [compiler, "-pthread", PROGRAMS / source, "-o", output, *flags]
        subprocess.run(command, check=True, capture_output=True)
        return output

    return build


@pytest.fixture
def host(request, build_loader_program):
    """Takes its flavour from an indirect parameter."""
    started = Host(getattr(request, "param", "pie"), build_loader_program)
    yield started
    os.close(started.memory)
    started.child.kill()
    started.child.communicate()
