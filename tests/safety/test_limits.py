"""Input past a stated limit is refused, and the debugging goes on."""

import resource
import sys
from pathlib import Path

import pytest

from stub.rsp.framing import PACKET_SIZE
from stub.rsp.host_io import MAX_OPEN_FILES
from stub.targets.bytecode.decode import MAX_DEPTH, MAX_LENGTH
from stub.targets.linux.points.record import MAX_WATCH_LENGTH
from tests.rig.protocol import hexed, packet
from tests.rig.tools import children

_BATCH = 500


@pytest.fixture
def server(serve):
    return serve(options=["--multi"])


@pytest.fixture
def driver(server, drive, subject):
    driver = drive(server, subject)
    yield driver
    driver.detach()
    subject.check()


def replies_to(driver, packets):
    replies = []
    for start in range(0, len(packets), _BATCH):
        batch = packets[start : start + _BATCH]
        driver.socket.sendall(b"".join(packet(text.encode()) for text in batch))
        replies += [driver.reply() for _ in batch]
    return replies


def test_sizes(driver, subject):
    stacks, code = subject.symbols["stacks"], subject.symbols["hot"]
    assert "PacketSize" in driver("q" + "x" * PACKET_SIZE)
    assert len(driver.memory(stacks, 1 << 62)) == PACKET_SIZE
    assert str(MAX_WATCH_LENGTH) in driver(f"Z2,{stacks:x},{MAX_WATCH_LENGTH + 1:x}")
    long, deep = "2200" + "0e" * MAX_LENGTH + "27", "2200" * (MAX_DEPTH + 1) + "27"
    for bytecode, limit in ((long, MAX_LENGTH), (deep, MAX_DEPTH)):
        assert str(limit) in driver(f"Z0,{code:x},1;X{len(bytecode) // 2:x},{bytecode}")


def test_a_condition_that_never_ends_stops_the_program(driver, subject):
    driver.insert([f"0,{subject.symbols['hot']:x},1;X8,2201200000220027"])
    assert "break:" in driver("vCont;c")


def test_points(serve, drive, subject):
    """The limit is lowered, for the real one takes many seconds to reach."""
    lowered = "import sys, stub.cli, stub.targets.linux.points.table as table\n"
    lowered += "table.MAX_POINTS = 1000; del sys.argv[0]; stub.cli.main()"
    driver = drive(serve(options=["--multi"], prefix=[sys.executable, "-c", lowered]), subject)
    stacks = subject.symbols["stacks"]
    replies = replies_to(driver, [f"Z0,{stacks + 4 * n:x},1" for n in range(1001)])
    assert replies.count("OK") == 1000
    assert "at most 1000 points" in replies[-1]


def test_open_files(driver):
    room = min(MAX_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100)
    replies = replies_to(driver, [f"vFile:open:{hexed(__file__)},0,0"] * (MAX_OPEN_FILES + 1))
    assert not any(reply.startswith("F-1") for reply in replies[:room])
    assert replies[-1] == "F-1,18"


def test_a_client_reaches_only_its_own_descriptors(server, drive):
    first = drive(server)
    assert not first(f"vFile:open:{hexed(__file__)},0,0").startswith("F-1")
    first.close()
    second = drive(server)
    (worker,) = children(server.pid)
    descriptors = list(Path(f"/proc/{worker}/fd").iterdir())
    assert __file__ not in {str(each.readlink()) for each in descriptors}
    for number in (int(each.name) for each in descriptors):
        for request in ("pread:{:x},1,0", "pwrite:{:x},0,a", "fstat:{:x}", "close:{:x}"):
            assert second("vFile:" + request.format(number)) == "F-1,9"
