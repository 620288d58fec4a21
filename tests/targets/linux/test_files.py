import errno
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from stub.targets.files import process_files
from stub.targets.files.process_files import ProcessFiles

# Says its pid as the test sees it, then runs a line of Python for each line of input.
PUPPET = """
import mmap, os, sys
kept = []
def hold(path):
    with open(path, "rb") as file:
        kept.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
print(os.readlink("/proc/self"), flush=True)
for line in sys.stdin:
    exec(line)
    print("done", flush=True)
"""
NAMESPACES = ["unshare", "--map-root-user", "--mount", "--pid", "--fork"]

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may open /proc/PID/map_files")


class Puppet:
    def __init__(self, *wrapper):
        command = [*wrapper, sys.executable, "-c", PUPPET]
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pid = int(self.child.stdout.readline())
        self.files = ProcessFiles(lambda: f"/proc/{self.pid}")

    def run(self, line):
        os.write(self.child.stdin.fileno(), line.encode() + b"\n")
        assert self.child.stdout.readline() == b"done\n"


@pytest.fixture
def neighbour():
    puppet = Puppet()
    yield puppet
    puppet.child.communicate()


@pytest.fixture
def contained():
    puppet = Puppet(*NAMESPACES)
    yield puppet
    puppet.child.communicate()


@pytest.fixture
def jail(contained, tmp_path):
    """The root directory of `contained`, which works in /etc."""
    root = tmp_path / "jail"
    (root / "etc").mkdir(parents=True)
    (root / "etc/name").write_bytes(b"inside")
    (tmp_path / "outside").write_bytes(b"outside")
    contained.run(f"os.chroot({str(root)!r}); os.chdir('/etc')")
    return root


def content(files, path):
    with closing(files.open(os.fsencode(path))) as file:
        return file.read(0, 1 << 20)


def error_of(function, *arguments):
    with pytest.raises(OSError) as caught:
        function(*arguments)
    return caught.value.errno


def test_write_read_and_remove(tmp_path):
    files, path = ProcessFiles(None), bytes(tmp_path) + b"/odd \xff\n"
    with closing(files.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as file:
        assert file.write(2, b"abc") == 3
        assert file.read(1, 10) == b"\0abc"
        assert file.stat().st_mode & 0o777 == 0o600
    assert error_of(file.close) == errno.EBADF
    files.unlink(path)
    assert error_of(files.stat, path, True) == errno.ENOENT


def test_impossible_requests_are_os_errors(neighbour):
    assert error_of(neighbour.files.open, b"/a\0b") == errno.EINVAL
    assert error_of(neighbour.files.open, b"") == errno.ENOENT
    with closing(neighbour.files.open(b"/dev/zero")) as file:
        assert error_of(file.read, 2**70, 1) == errno.EINVAL


def test_a_fifo_never_blocks(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    files, path = ProcessFiles(None), bytes(tmp_path / "fifo")
    assert error_of(files.open, path, os.O_WRONLY) == errno.ENXIO
    with closing(files.open(path)) as reader, closing(files.open(path, os.O_WRONLY)) as writer:
        assert error_of(reader.read, 0, 10) == errno.EAGAIN
        writer.write(0, b"abc")
        assert reader.read(0, 10) == b"abc"


def test_programs_do_not_inherit_open_files():
    with closing(ProcessFiles(None).open(b"/dev/zero")):
        listing = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False)
    assert b"/dev/zero" not in listing


def test_a_private_mount(contained, tmp_path):
    contained.run(f"assert os.system('mount -t tmpfs none {tmp_path}') == 0")
    contained.run(f"os.system('echo private > {tmp_path}/file')")
    assert content(contained.files, tmp_path / "file") == b"private\n"
    assert not (tmp_path / "file").exists()


def test_proc_paths_use_traplines_pids(contained):
    contained.run("assert os.system('mount -t proc none /proc') == 0")
    for name in (contained.pid, f"{contained.pid}/task/{contained.pid}", "self"):
        assert content(contained.files, f"/proc/{name}/stat").startswith(b"%d " % contained.pid)
    assert content(contained.files, f"/proc/{contained.pid}/exe").startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "path", ["/etc/name", "name", "../etc/./name", "/../../etc//name", "/absolute", "/up/etc/name"]
)
def test_paths_resolve_inside_the_root(contained, jail, path):
    (jail / "absolute").symlink_to("/etc/name")
    (jail / "up").symlink_to("../..")
    assert content(contained.files, path) == b"inside"


def test_errors_inside_the_root(contained, jail):
    (jail / "host").symlink_to(jail.parent / "outside")
    (jail / "loop").symlink_to("/loop")
    descriptors = os.listdir("/proc/self/fd")
    for path, number in {
        b"/host": errno.ENOENT,
        b"../../outside": errno.ENOENT,
        b"": errno.ENOENT,
        b"/loop": errno.ELOOP,
        b"/etc/name/": errno.ENOTDIR,
        b"/" * 5000: errno.ENAMETOOLONG,
    }.items():
        assert error_of(contained.files.open, path) == number, path
    assert os.listdir("/proc/self/fd") == descriptors


def test_links_inside_the_root(contained, jail):
    files = contained.files
    (jail / "link").symlink_to("/etc/new")
    assert error_of(files.open, b"/link", os.O_CREAT | os.O_EXCL) == errno.EEXIST
    with closing(files.open(b"/link", os.O_WRONLY | os.O_CREAT, 0o644)) as file:
        file.write(0, b"abc")
    assert files.readlink(b"/link") == b"/etc/new"
    assert [files.stat(b"/link", follow).st_size for follow in (True, False)] == [3, 8]
    files.unlink(b"/link")
    assert (jail / "etc/new").exists() and not (jail / "link").is_symlink()


def test_a_path_from_the_maps_of_a_chroot(contained, jail):
    contained.run("hold('/etc/name')")
    assert content(contained.files, jail / "etc/name") == b"inside"


def test_a_replaced_executable(tmp_path):
    program, original = tmp_path / "cat", Path("/bin/cat").read_bytes()
    program.write_bytes(original)
    program.chmod(0o700)
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        os.write(cat.stdin.fileno(), b"x")
        cat.stdout.read(1)
        files = ProcessFiles(lambda: f"/proc/{cat.pid}")
        assert content(files, program) == original
        program.unlink()
        assert content(files, f"{program} (deleted)") == original
        with closing(files.open(bytes(program), os.O_WRONLY | os.O_CREAT, 0o600)) as file:
            file.write(0, b"new")
        assert program.read_bytes() == b"new"
        assert content(files, program) == original
        assert files.stat(bytes(program), True).st_size == len(original)


@needs_root
def test_a_library_that_is_mapped_later_and_named_by_a_link(neighbour, tmp_path):
    library, link = tmp_path / "lib\n.so.1.0", tmp_path / "lib.so.1"
    library.write_bytes(b"old")
    link.symlink_to(library)
    assert content(neighbour.files, link) == b"old"
    neighbour.run(f"hold({str(link)!r})")
    library.unlink()
    library.write_bytes(b"new")
    assert content(neighbour.files, link) == b"old"
    neighbour.run("kept.pop().close()")
    assert content(neighbour.files, link) == b"new"


@needs_root
def test_a_deleted_library_inside_a_root(contained, jail):
    (jail / "link").symlink_to("/etc/name")
    contained.run("hold('/etc/name'); os.unlink('/etc/name')")
    assert content(contained.files, "/link") == b"inside"
    (jail / "etc").rmdir()
    for path in ("/etc/name", "/etc/name (deleted)", f"{jail}/etc/name (deleted)"):
        assert content(contained.files, path) == b"inside"


def test_the_maps_are_not_read_for_each_open(neighbour, monkeypatch):
    reads, parse = [], process_files.parse_maps
    monkeypatch.setattr(process_files, "parse_maps", lambda text: reads.append(text) or parse(text))
    for _ in range(50):
        content(neighbour.files, "/dev/null")
    assert 1 <= len(reads) < 10
