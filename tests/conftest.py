"""Fixtures that build programs and start trapline and gdb, and end them all afterwards."""

import hashlib
import signal
from contextlib import ExitStack, closing

import pytest

from tests.rig.machine import GDB, THERE, compile_program
from tests.rig.processes import Child, Gdb, Server
from tests.rig.protocol import GDB_18, RawClient
from tests.rig.tools import skip_if_optional_and_missing


def pytest_addoption(parser):
    text = "run one of each test's parameter sets, for emulated boards are slow"
    parser.addoption("--one-variant", action="store_true", help=text)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--one-variant"):
        firsts = {}
        for item in items:
            firsts.setdefault(item.nodeid.partition("[")[0], item)
        items[:] = firsts.values()


def pytest_configure(config):
    # A background job or nohup ignores these, and would pass that on to all that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    config.addinivalue_line("markers", "board: also runs on the emulated boards")
    config.addinivalue_line("markers", "smoke: one of the few that CI runs on each board")


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """`build("threads.c", "-O2")` compiles a file of tests/programs, once."""
    directory = tmp_path_factory.mktemp("programs")

    def build(source, *flags, **how):
        variant = hashlib.sha256(repr((flags, how)).encode()).hexdigest()[:8]
        output = directory / variant / str(source).rpartition("/")[2].rpartition(".")[0]
        if not output.exists():
            output.parent.mkdir(exist_ok=True)
            compile_program(source, output, *flags, **how)
        return output

    return build


@pytest.fixture
def own():
    """`own(child)` ends the child with the test."""
    with ExitStack() as stack:
        yield lambda child: stack.enter_context(closing(child))


@pytest.fixture
def spawn(own):
    """Start a program undebugged, to attach to."""
    return lambda *command, **how: own(Child([*THERE, *command], **how))


@pytest.fixture
def serve(own):
    """`serve(program, argument, options=["--once"])` returns a server that is listening."""
    servers = []

    def serve(*arguments, **how):
        servers.append(own(Server(*arguments, **how)))
        servers[-1].wait_until_ready()
        return servers[-1]

    yield serve
    for server in servers:
        server.close()
        assert "Traceback" not in server.output


@pytest.fixture
def connect(own):
    """`connect(server, program)` returns a gdb that is connected. `setup` runs before that."""

    def connect(server, program=None, setup=(), mode="remote", gdb=GDB):
        skip_if_optional_and_missing(gdb)
        client = own(Gdb(*[program] * bool(program), gdb=gdb))
        client(*["set sysroot /"] * bool(program and not THERE), *setup)
        client.greeting = client(f"target {mode} 127.0.0.1:{server.port}")
        client.server = server
        return client

    return connect


@pytest.fixture
def debug(serve, connect):
    """`debug(program, argument)` launches under trapline, and returns gdb, stopped at `main`."""

    def debug(program, *arguments, options=(), until="main", **how):
        gdb = connect(serve(program, *arguments, options=options), program, **how)
        if until:
            assert "emporary breakpoint 1, " in gdb(f"tbreak {until}", "continue")
        return gdb

    return debug


@pytest.fixture
def raw(own):
    """`raw(server)` returns a protocol client that has offered gdb 18's features, or `offer`."""

    def raw(server, offer=GDB_18):
        client = own(RawClient(server.port))
        client.server = server
        client.features = client(f"qSupported:{offer}" if offer else "qSupported").split(";")
        client.first_stop = client("?")
        return client

    return raw


@pytest.fixture
def service(spawn, build):
    """Start service.c undebugged. It ends when `release()` is called on what is returned."""

    def service(*arguments, prefix=(), program=None):
        child = spawn(*prefix, program or build("service.c"), *arguments)
        child.program_pid = int(child.expect(r"serving as (\d+)\n")[1])
        child.release = lambda: child.send("\n") or child.finish()
        return child

    return service
