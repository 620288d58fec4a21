import errno
import math
import os
import socket
import stat
import subprocess
import sys
import termios
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from stub.server.access import build_access
from stub.server.address import parse_address
from stub.server.service import open_endpoint
from stub.server.socket_endpoint import MAX_SILENT, MAX_WARNINGS, opens_like_protocol
from stub.server.transport import EndpointError

HELLO = b"+$qSupported:multiprocess+#c6"
STRANGER = 54321
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def open_comm(comm, users=(), **environ):
    address = parse_address(comm)
    return open_endpoint(address, build_access(address, [], users, environ))


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


class Server:
    """An endpoint that is admitting, and the means to connect to it."""

    def __init__(self, endpoint, arrivals, capfd, cleanup):
        self.endpoint, self.arrivals = endpoint, arrivals
        self.capfd, self.cleanup = capfd, cleanup
        endpoint.announce()
        self.status = self.printed()
        self.place = self.status.rpartition(" ")[2].strip()

    def printed(self):
        return self.capfd.readouterr().err

    def connect(self, opening=HELLO, host="127.0.0.1", uid=None):
        if self.place.isdigit():
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            name = (host, int(self.place))
        else:
            family, name = socket.AF_UNIX, self.place
        ourselves = os.geteuid()
        os.seteuid(uid or ourselves)
        try:
            client = self.cleanup.enter_context(socket.socket(family))
            client.connect(name)
        finally:
            os.seteuid(ourselves)
        client.sendall(opening)
        return client

    async def take(self):
        connection = await self.arrivals.receive()
        self.cleanup.callback(connection.close)
        return connection


@pytest.fixture
def serving(capfd, cleanup):
    @asynccontextmanager
    async def serve(comm, **rules):
        endpoint = open_comm(comm, **rules)
        cleanup.callback(endpoint.close)
        channel, arrivals = trio.open_memory_channel(0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(endpoint.admit, channel)
            yield Server(endpoint, arrivals, capfd, cleanup)
            nursery.cancel_scope.cancel()

    return serve


async def read(fd):
    await trio.lowlevel.wait_readable(fd)
    return os.read(fd, 4096)


async def is_dropped(client):
    try:
        return await read(client.fileno()) == b""
    except ConnectionResetError:
        return True


async def settle():
    await wait_all_tasks_blocked(0.02)


# TCP


@pytest.mark.parametrize("comm", [":0", "localhost:0"])
@pytest.mark.parametrize(
    ("host", "shown"),
    [("127.0.0.1", "127.0.0.1"), ("::ffff:127.0.0.1", "127.0.0.1"), ("::1", "::1")],
)
async def test_a_local_client_arrives_unread(serving, comm, host, shown):
    if ":" in host and not has_ipv6_loopback():
        pytest.skip("this machine has no IPv6 loopback")
    async with serving(comm) as server:
        assert server.status == f"Listening on port {server.place}\n"
        client = server.connect(host=host)
        connection = await server.take()
        connection.announce()
        port = client.getsockname()[1]
        assert server.printed() == f"Remote debugging from host {shown}, port {port}\n"
        assert await read(connection.read_fd) == HELLO
        os.write(connection.write_fd, b"+")
        connection.close()
        assert client.recv(9) == b"+" and await is_dropped(client)


def has_ipv6_loopback():
    addresses = Path("/proc/net/if_inet6")
    return addresses.exists() and "lo" in addresses.read_text().split()


async def test_socket_options(serving):
    async with serving("127.0.0.1:0") as server:
        server.connect()
        fd = (await server.take()).read_fd
        assert not os.get_blocking(fd) and not os.get_inheritable(fd)
        with socket.socket(fileno=os.dup(fd)) as accepted:
            assert accepted.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            nodelay, idle, interval, count = (
                accepted.getsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{name}"))
                for name in ("NODELAY", "KEEPIDLE", "KEEPINTVL", "KEEPCNT")
            )
        assert nodelay and idle + interval * count == 30


@pytest.mark.parametrize("comm", [":{}", "localhost:{}", "127.0.0.1:{}"])
def test_a_busy_port(comm):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        message = rf"^Can't bind address: Address already in use\. .*{port}"
        with pytest.raises(EndpointError, match=message):
            open_comm(comm.format(port))


def test_a_host_that_cannot_be_resolved():
    with pytest.raises(EndpointError, match="cannot resolve name"):
        open_comm("tcp4:[::1]:0")


async def test_a_kernel_without_ipv6(serving, monkeypatch):
    class Ipv4Only(socket.socket):
        def __init__(self, family=socket.AF_INET, *rest, **named):
            if family == socket.AF_INET6:
                raise OSError(errno.EAFNOSUPPORT, os.strerror(errno.EAFNOSUPPORT))
            super().__init__(family, *rest, **named)

    monkeypatch.setattr(socket, "socket", Ipv4Only)
    monkeypatch.delattr(socket, "getaddrinfo")
    for comm in (":0", "LocalHost:0"):
        async with serving(comm) as server:
            server.connect()
            assert await read((await server.take()).read_fd) == HELLO
    with pytest.raises(EndpointError, match="lacks that IP version"):
        open_comm("tcp6::0")


async def test_closing_frees_the_port_and_keeps_the_client(serving):
    async with serving("localhost:0") as server:
        server.connect()
        connection = await server.take()
        idle, queued = server.connect(b""), server.connect()
        await settle()
        server.endpoint.close()
        server.endpoint.close()
        open_comm(f"localhost:{server.place}").close()
        assert await is_dropped(idle) and await is_dropped(queued)
        assert await read(connection.read_fd) == HELLO


# Vetting


@pytest.mark.parametrize(
    ("opening", "verdict"),
    [
        (HELLO, True),
        (b"+$QStartNoAckMode#b0", True),
        (b"\x03-+$", True),
        (b"$X0,2: /#00", True),
        (b"", None),
        (b"+", None),
        (b"+" * 512, False),
        (b"+PING\r\n", False),
        (b"\x16\x03\x01", False),
        (b"POST / HTTP/1.1\r\n\r\n$k#6b", False),
        (b"+$k#6b / HTTP/1.1\r\n", False),
        (b"$k#6b".ljust(512, b"+"), False),
    ],
)
def test_openings(opening, verdict):
    assert opens_like_protocol(opening) is verdict


@pytest.fixture(params=["localhost:0", "unix:socket"])
def comm(request, tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    return request.param


async def test_http_is_dropped_with_one_warning(serving, comm):
    async with serving(comm) as server:
        for _ in range(3):
            assert await is_dropped(server.connect(b"POST / HTTP/1.1\r\n\r\n$k#6b"))
        assert server.printed().count("not gdb's remote protocol") == 1


async def test_idle_connections_and_health_checks_keep_nobody_out(serving, comm):
    async with serving(comm) as server:
        idle = [server.connect(b"") for _ in range(MAX_SILENT + 1)]
        assert await is_dropped(idle[0])
        server.connect(b"").close()
        server.connect(b"+").close()
        server.connect()
        assert await read((await server.take()).read_fd) == HELLO
        await settle()
        assert server.arrivals.statistics().tasks_waiting_send == 0
        assert server.printed() == ""


async def test_a_client_may_be_slow_to_speak(serving, comm):
    async with serving(comm) as server:
        client = server.connect(b"")
        for piece in (b"+", b"$?#3f"):
            await settle()  # never returns if the endpoint spins
            client.sendall(piece)
        assert await read((await server.take()).read_fd) == b"+$?#3f"


async def test_a_client_that_gave_up_waiting_is_skipped(serving, comm):
    async with serving(comm) as server:
        impatient = server.connect(b"$impatient")
        await settle()
        server.connect(b"$patient")
        impatient.close()
        await settle()
        assert await read((await server.take()).read_fd) == b"$patient"


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr("stub.server.socket_endpoint.GRACE_SECONDS", 0.05)


async def test_later_clients_are_turned_away_with_one_warning(serving, comm, no_grace):
    async with serving(comm) as server:
        server.connect()
        first = await server.take()
        for _ in range(2):
            late = server.connect(HELLO + HELLO.lstrip(b"+"))  # gdb repeats it if we are slow
            assert await read(late.fileno()) == b"+$#00"
            late.sendall(b"+$vMustReplyEmpty#3a")
            assert f"already serving a client {first.origin}#".encode() in await read(late.fileno())
        assert server.printed().count("turned away a client") == 1


async def test_a_client_that_is_turned_away_and_never_reads_does_no_harm(serving, comm, no_grace):
    async with serving(comm) as server:
        server.connect()
        first = await server.take()
        rude = server.connect(b"$?#3f+" * 2000)
        await trio.lowlevel.wait_readable(rude)
        rude.close()
        await settle()
        first.close()
        server.connect()
        assert await read((await server.take()).read_fd) == HELLO


@pytest.mark.parametrize("cleaning_up", [False, True])
async def test_a_client_that_has_left_keeps_nobody_out(serving, comm, no_grace, cleaning_up):
    async with serving(comm) as server:
        leaving = server.connect()
        first = await server.take()
        (first if cleaning_up else leaving).close()
        server.connect()
        await trio.sleep(0.2)
        assert await read((await server.take()).read_fd) == HELLO
        assert server.printed() == ""


async def test_a_client_may_come_just_before_the_last_one_leaves(serving, comm, monkeypatch):
    monkeypatch.setattr("stub.server.socket_endpoint.GRACE_SECONDS", math.inf)
    async with serving(comm) as server:
        server.connect()
        first = await server.take()
        server.connect()
        await settle()
        first.close()
        assert await read((await server.take()).read_fd) == HELLO


async def test_a_client_that_has_finished_sending_is_served(serving, comm):
    async with serving(comm) as server:
        server.connect().shutdown(socket.SHUT_WR)
        assert await read((await server.take()).read_fd) == HELLO


async def test_no_descriptor_leaks(serving, comm, cleanup):
    before = os.listdir("/proc/self/fd")
    async with serving(comm) as server:
        for opening in (b"", b"+", b"GET /", HELLO, HELLO):
            server.connect(opening)
        await server.take()
        await settle()
    cleanup.close()
    assert len(os.listdir("/proc/self/fd")) <= len(before)


@needs_root
async def test_another_user_is_refused(serving, comm):
    async with serving(comm, users=["1"]) as server:
        assert await is_dropped(server.connect(uid=STRANGER))
        assert f"--allow-user {STRANGER}\n" in server.printed()


@needs_root
@pytest.mark.parametrize("rules", [{"users": [str(STRANGER)]}, {"SUDO_UID": str(STRANGER)}])
async def test_another_user_can_be_admitted(serving, comm, rules):
    async with serving(comm, **rules) as server:
        server.connect(uid=STRANGER)
        assert await read((await server.take()).read_fd) == HELLO


@needs_root
async def test_a_closed_socket_does_not_pass_for_roots(serving):
    async with serving("localhost:0") as server:
        server.connect(b"$stranger", uid=STRANGER).close()
        server.connect()
        assert await read((await server.take()).read_fd) == HELLO


@needs_root
async def test_refusals_are_bounded(serving):
    async with serving("localhost:0") as server:
        for uid in range(STRANGER, STRANGER + MAX_WARNINGS + 5):
            assert await is_dropped(server.connect(uid=uid))
        assert len(server.printed().splitlines()) == MAX_WARNINGS + 1


# Unix sockets


def test_a_unix_socket_is_private_and_is_removed(tmp_path):
    endpoint = open_comm(f"unix:{tmp_path}/s")
    assert stat.S_IMODE((tmp_path / "s").stat().st_mode) == 0o600
    endpoint.close()
    assert not (tmp_path / "s").exists()


def test_only_a_stale_socket_is_replaced(tmp_path):
    path = tmp_path / "s"
    with socket.create_server(str(path), family=socket.AF_UNIX):
        with pytest.raises(EndpointError, match="Another program listens"):
            open_comm(f"unix:{path}")
        assert path.is_socket()
    endpoint = open_comm(f"unix:{path}")
    path.unlink()
    path.write_text("precious")
    endpoint.close()
    with pytest.raises(EndpointError, match="not a socket"):
        open_comm(f"unix:{path}")
    assert path.read_text() == "precious"


@pytest.mark.parametrize(("name", "cause"), [("no/s", "No such file"), ("s" * 108, "at most 107")])
def test_a_bad_socket_path(tmp_path, name, cause):
    with pytest.raises(EndpointError, match=cause):
        open_comm(f"unix:{tmp_path}/{name}")


# Serial lines


@pytest.fixture
def pty(cleanup):
    master, slave = os.openpty()
    cleanup.callback(os.close, slave)
    return cleanup.enter_context(open(master, "r+b", buffering=0)), slave


async def test_a_serial_line_is_raw_and_serves_one_client_after_another(serving, pty):
    master, slave = pty
    modes, every_byte = termios.tcgetattr(slave), bytes(range(256))
    async with serving(os.ttyname(slave)) as server:
        first = await server.take()
        first.announce()
        assert server.printed() == f"Remote debugging using {os.ttyname(slave)}\n"
        master.write(every_byte)
        await settle()
        assert server.arrivals.statistics().tasks_waiting_send == 0
        first.close()
        second = await server.take()
        server.endpoint.close()
        assert await read(second.read_fd) == every_byte
        os.write(second.write_fd, every_byte)
        assert await read(master.fileno()) == every_byte
        second.close()
    assert termios.tcgetattr(slave) == modes


async def test_a_serial_line_that_hung_up_is_awaited(serving, pty, tmp_path):
    old_master, old_slave = os.openpty()
    link = tmp_path / "line"
    link.symlink_to(os.ttyname(old_slave))
    os.close(old_slave)
    async with serving(str(link)) as server:
        connection = await server.take()
        os.close(old_master)
        connection.close()
        await settle()
        assert "has hung up" in server.printed()
        assert server.arrivals.statistics().tasks_waiting_send == 0
        master, slave = pty
        link.unlink()
        link.symlink_to(os.ttyname(slave))
        master.write(HELLO)
        assert await read((await server.take()).read_fd) == HELLO


@pytest.mark.parametrize(
    ("device", "cause"),
    [("./missing", "No such file"), (__file__, "Not a serial"), ("/dev/null", "Not a serial")],
    ids=["missing", "file", "null"],
)
def test_a_bad_device(device, cause):
    with pytest.raises(EndpointError, match=cause):
        open_comm(device)


# Endpoints that need a process of their own

# Takes a command line. Runs PROG, then echoes what the first client sends up to a newline.
ECHO_SERVER = """
import os, subprocess, sys, trio
from stub.cli import configure
from stub.server.service import open_endpoint
from stub.server.transport import EndpointError

async def echo(endpoint):
    channel, arrivals = trio.open_memory_channel(0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(endpoint.admit, channel)
        connection = await arrivals.receive()
        endpoint.close()
        connection.announce()
        assert not os.get_blocking(connection.read_fd)
        data = b""
        while not data.endswith(b"\\n"):
            await trio.lowlevel.wait_readable(connection.read_fd)
            data += os.read(connection.read_fd, 4096)
        os.write(connection.write_fd, data)
        connection.close()
        nursery.cancel_scope.cancel()

settings = configure(sys.argv[1:])
try:
    endpoint = open_endpoint(settings.address, settings.access)
except EndpointError as error:
    sys.exit(str(error))
if settings.launch.program:
    command = [settings.launch.program, *settings.launch.arguments]
    subprocess.run(command, close_fds=False, check=True)
endpoint.announce()
trio.run(echo, endpoint)
"""
ECHO = [sys.executable, "-c", ECHO_SERVER]
CHECK_STREAMS = """
import os
assert all(map(os.get_blocking, range(3))) and os.read(0, 1) == b""
assert len(os.listdir("/proc/self/fd")) == 4
print("output")
"""
STDIO = [*ECHO, "-", sys.executable, "-c", CHECK_STREAMS]
LINE = b"$line\n"


def test_stdio_on_pipes():
    result = subprocess.run(STDIO, input=LINE, capture_output=True)
    assert (result.stdout, result.stderr) == (LINE, b"output\nRemote debugging using stdio\n")


def test_stdio_on_files(tmp_path):
    (tmp_path / "in").write_bytes(LINE)
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        subprocess.run(STDIO, stdin=source, stdout=sink, check=True)
    assert (tmp_path / "out").read_bytes() == LINE


@pytest.mark.parametrize("shares_stderr", [False, True])
def test_stdio_on_a_socket(shares_stderr):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(LINE)
        stderr = theirs if shares_stderr else None
        subprocess.run(STDIO, stdin=theirs, stdout=theirs, stderr=stderr, check=True)
        reply = ours.recv(4096)
        assert reply.endswith(LINE) and b"output\n" not in reply
        assert os.get_blocking(theirs.fileno())


def test_stdio_on_a_terminal(pty):
    master, slave = pty
    master.write(LINE)
    subprocess.run(STDIO, stdin=slave, stdout=slave, stderr=slave, check=True)
    shown = b""
    while shown.count(b"$line") < 2:  # the terminal's echo, then the server's
        shown += master.read(4096)
    assert b"output" in shown and os.get_blocking(slave)


class Machine:
    """A network namespace, kept by a process that ends when its input does."""

    def __init__(self, cleanup, unshare):
        self.cleanup = cleanup
        keeper = cleanup.enter_context(
            subprocess.Popen(
                [*unshare, "sh", "-c", "echo; exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        assert keeper.stdout.readline(), "unshare could not make a network namespace"
        self.pid = keeper.pid
        self.enter = ["nsenter", f"--target={self.pid}", "-U", "-n", "--preserve-credentials"]

    def run(self, script):
        environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        subprocess.run([*self.enter, "sh", "-ec", script], env=environment, check=True)

    def serve(self, line, **environ):
        command = [*self.enter, *ECHO, "--multi", *line.split()]
        environ["PATH"] = os.environ["PATH"]
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environ)
        self.cleanup.enter_context(server)
        self.cleanup.callback(server.kill)
        return server.stderr

    def ask(self, host, source=""):
        """Connect to port 1234, and return the echo or the name of the error."""
        client = (
            "import socket\n"
            "try:\n"
            f"    peer = socket.create_connection(({host!r}, 1234), 20, ({source!r}, 0))\n"
            f"    peer.sendall({LINE!r})\n"
            "    print(peer.recv(99).decode().strip() or 'dropped')\n"
            "except (ConnectionResetError, BrokenPipeError): print('dropped')\n"
            "except ConnectionRefusedError: print('closed')\n"
        )
        command = [*self.enter, sys.executable, "-Sc", client]
        return subprocess.check_output(command, text=True).strip()


@pytest.fixture
def machines(cleanup):
    """A board (.1, .11) and a laptop (.2, .3), joined by a cable and to nothing else."""
    board = Machine(cleanup, ["unshare", "--map-root-user", "--net"])
    laptop = Machine(cleanup, [*board.enter, "unshare", "--net"])
    board.run(f"ip link add name cable type veth peer name cable netns {laptop.pid}")
    for machine, numbers in ((board, "1 11"), (laptop, "2 3")):
        machine.run(
            f"for n in {numbers}; do ip addr add 10.7.0.$n/24 dev cable;"
            " ip addr add fd07::$n/64 dev cable nodad; ip addr add fe80::$n/64 dev cable nodad;"
            " done; ip link set lo up; ip link set cable up"
        )
    return board, laptop


def listening(board, line, **environ):
    log = board.serve(line, **environ)
    assert log.readline() == "Listening on port 1234\n"
    return log


def test_a_bare_port_explains_itself_to_other_hosts_and_serves_this_one(machines):
    board, laptop = machines
    # With these, being able to bind an address no longer shows that it is the board's own.
    board.run("for v in 4 6; do echo 1 > /proc/sys/net/ipv$v/ip_nonlocal_bind; done")
    log = listening(board, ":1234")
    for host, source in (("10.7.0.1", "10.7.0.2"), ("fd07::1", "fd07::2")):
        assert laptop.ask(host, source) == "dropped"
        assert log.readline().endswith(f"add --allow {source}\n")
    assert board.ask("10.7.0.1") == "$line"


@pytest.mark.parametrize(
    ("host", "source"), [("10.7.0.1", "10.7.0.11"), ("fd07::1", "fd07::11"), ("fe80::1%cable", "")]
)
def test_all_of_this_machines_addresses_are_local(machines, host, source):
    board, _ = machines
    listening(board, ":1234")
    assert board.ask(host, source) == "$line"


@pytest.mark.parametrize(
    ("line", "environ"),
    [
        ("--allow 10.7.0.2 :1234", {}),
        ("--allow 10.7.0.2 10.7.0.1:1234", {}),
        (":1234", {"TRAPLINE_ALLOW": "10.7.0.2/32"}),
        (":1234", {"SSH_CONNECTION": "10.7.0.2 50000 10.7.0.1 22"}),
    ],
)
def test_one_host_is_admitted_and_its_neighbour_is_not(machines, line, environ):
    board, laptop = machines
    listening(board, line, **environ)
    assert laptop.ask("10.7.0.1", "10.7.0.3") == "dropped"
    assert laptop.ask("10.7.0.1", "10.7.0.2") == "$line"


@pytest.mark.parametrize(
    ("comm", "host", "answer"),
    [
        ("0.0.0.0:1234", "10.7.0.1", "$line"),
        ("[::]:1234", "10.7.0.1", "$line"),
        ("[fd07::1]:1234", "fd07::1", "$line"),
        ("[fe80::1%cable]:1234", "fe80::1%cable", "$line"),
        ("tcp6:[::]:1234", "10.7.0.1", "closed"),
        ("10.7.0.11:1234", "10.7.0.1", "closed"),
        ("localhost:1234", "10.7.0.1", "closed"),
    ],
)
def test_a_given_host_is_bound_as_given(machines, comm, host, answer):
    board, laptop = machines
    listening(board, comm)
    assert laptop.ask(host) == answer


def test_naming_the_clients_host_gets_advice(machines):
    log = machines[0].serve("10.7.0.2:1234")
    assert "use :1234 with --allow" in log.read()


def test_localhost_with_ipv6_switched_off(machines):
    board, _ = machines
    board.run("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")
    listening(board, "localhost:1234")
    assert board.ask("127.0.0.1") == "$line"
