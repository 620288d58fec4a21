"""Two ways to run the image that scripts/test-image has built: an engine, and bare namespaces."""

import os
import shlex
import signal
import socket
import subprocess
import uuid
from pathlib import Path

from tests.rig.machine import THERE
from tests.rig.processes import Child

IMAGE = os.environ["TRAPLINE_TEST_IMAGE"]


class Container(Child):
    def wait_until_ready(self):
        self.port = int(self.expect(r"Listening on port (\d+)\n")[1])
        return self


class Engine:
    """docker or podman. Every container has `programs` at /programs."""

    def __init__(self, name, programs, cleanup):
        self._engine = [*THERE, name]
        self._programs = programs
        self._cleanup = cleanup
        self.host = "127.0.0.1"
        if THERE:  # the board has no bridge, but the host is its gateway
            self.comm, self._network = ":0", ["--network=host"]
        else:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            self.comm, self._network = f":{port}", ["-p", f"127.0.0.1:{port}:{port}"]

    def trapline(self, *arguments, beside=None):
        sidecar = [f"--pid=container:{beside.name}", "--cap-add=SYS_PTRACE"] if beside else []
        return self._run(*self._network, *sidecar, IMAGE, *arguments)

    def alone(self, program):
        """Run a program in an image that has nothing else."""
        image, archive = f"{IMAGE}-empty", self._programs / "empty.tar"
        archive.write_bytes(bytes(10240))
        self._call("import", archive, image)
        self._cleanup.callback(self._call, "rmi", image)
        return self._run("--network=none", image, program)

    def terminate(self, container):
        self._call("kill", "--signal=TERM", container.name)

    def _run(self, *words):
        name = f"trapline-test-{uuid.uuid4().hex}"
        volume = f"--volume={self._programs}:/programs:ro"
        container = Container([*self._engine, "run", f"--name={name}", volume, *words])
        container.name = name
        self._cleanup.callback(container.close)
        self._cleanup.callback(self._call, "rm", "--force", name)
        return container

    def _call(self, *words):
        subprocess.run([*self._engine, *words], stdin=subprocess.DEVNULL, check=True)


class Namespaces:
    """Each container is on a bridge whose address, 10.88.0.1, is its gateway."""

    comm = ":1234"

    def __init__(self, programs, cleanup):
        self._programs = programs
        self._cleanup = cleanup
        self._count = 1
        self.bridge = f"br{uuid.uuid4().hex[:8]}"
        ip(f"link add {self.bridge} up type bridge", f"address add 10.88.0.1/24 dev {self.bridge}")
        cleanup.callback(ip, f"link delete {self.bridge}")

    def trapline(self, *arguments, beside=None):
        self.host, network = self.new_network()
        command = [*shlex.split(os.environ["TRAPLINE_TEST_ENTRYPOINT"]), *arguments]
        return self._run(network, IMAGE, command, beside)

    def alone(self, program):
        (root := self._programs / "empty").mkdir()
        return self._run([], root, [program], None)

    def terminate(self, container):
        os.kill(first_process(container), signal.SIGTERM)

    def new_network(self):
        """Return an address on the bridge, and the prefix that runs a command there."""
        keeper = Child(["unshare", "--net", "sh", "-c", "echo made; exec cat"])
        self._cleanup.callback(keeper.close)
        keeper.expect("made")
        self._count += 1
        address, enter = f"10.88.0.{self._count}", ["nsenter", "--net", f"--target={keeper.pid}"]
        peer = f"peer name eth0 netns {keeper.pid}"
        ip(f"link add veth{keeper.pid} up master {self.bridge} type veth {peer}")
        links = ("link set lo up", "link set eth0 up", f"address add {address}/24 dev eth0")
        ip(*links, "route add default via 10.88.0.1", prefix=enter)
        return address, enter

    def _run(self, network, root, command, beside):
        if beside:
            pids, rights = ["nsenter", "--pid", f"--target={first_process(beside)}"], "SYS_PTRACE"
        else:
            pids, rights = ["unshare", "--pid", "--kill-child"], "default"
        mounts = [self._programs / "contained", root, self._programs, rights]
        seccomp = ["/programs/refusing", "perf,personality"]
        container = Container([*network, *pids, *mounts, *seccomp, *command])
        self._cleanup.callback(container.close)
        self._cleanup.callback(container.process.kill)  # unshare ignores SIGTERM
        return container


def first_process(container):
    return int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())


def ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
