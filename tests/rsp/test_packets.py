"""Packets that gdb seldom sends, or whose replies it does not show."""

import os
import random
import re
import signal
import struct
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.rig.protocol import GDB_18, crc, escaped, hexed, stop_fields
from tests.rig.tools import eventually, is_gone, x86_only

pytestmark = x86_only

RIP = "10"
USR1 = "1e"


def pc(client):
    return int.from_bytes(bytes.fromhex(client(f"p{RIP}")), "little")


def edge(client):
    return int.from_bytes(client.memory(client.at["edge"], 8), "little")


def test_no_ack_mode(client):
    assert client("QStartNoAckMode") == "OK"
    client.acknowledges, client.marks = False, b""
    assert client("qC") == f"QC{client.thread}"
    assert client.marks == b""


def test_a_bare_qsupported_changes_nothing(client):
    assert client("qSupported").split(";") == client.features
    assert "swbreak" in client.run_to(client.at["later"])
    assert client("m0,1").startswith("E.")


def test_a_client_that_offers_nothing_gets_the_oldest_forms(stopped):
    client = stopped(offer="")
    pid = client.server.program_pid
    assert client.thread == f"{pid:x}"
    assert len(client("g")) == 2 * 560
    assert "swbreak" not in client.run_to(client.at["later"])
    assert pc(client) == client.at["later"]
    assert client("c") == "W00"


def test_every_announced_request_is_served(client):
    annexes = {"features": "target.xml"}
    arguments = {"QSetWorkingDir": "", "QEnvironmentHexEncoded": "413d", "QEnvironmentUnset": "41"}
    for feature in client.features:
        if found := re.fullmatch(r"qXfer:(.+):read\+", feature):
            assert client.document(found[1], annexes.get(found[1], "")), feature
        elif re.fullmatch(r"Q\w+\+", feature) and feature != "QStartNoAckMode+":
            name = feature[:-1]
            assert client(f"{name}:{arguments.get(name, '0')}") == "OK", feature


def test_gdbservers_features_are_announced(client):
    wanted = """QPassSignals QProgramSignals QStartupWithShell QEnvironmentHexEncoded
        QEnvironmentReset QEnvironmentUnset QSetWorkingDir QCatchSyscalls QStartNoAckMode QNonStop
        QDisableRandomization QThreadEvents qXfer:libraries-svr4:read qXfer:auxv:read
        qXfer:siginfo:read qXfer:siginfo:write qXfer:features:read qXfer:osdata:read
        qXfer:threads:read qXfer:exec-file:read multiprocess fork-events vfork-events exec-events
        ConditionalBreakpoints BreakpointCommands swbreak hwbreak vContSupported no-resumed
        binary-upload error-message"""
    assert {f"{name}+" for name in wanted.split()} <= set(client.features)
    assert set(client("vCont?").split(";")) == {"vCont", *"cCsStr"}


def test_documents_read_alike_in_pieces_of_any_size(client):
    for name, annex in [("features", "target.xml"), ("threads", ""), ("auxv", ""), ("siginfo", "")]:
        assert client.document(name, annex, piece=37) == client.document(name, annex, 1 << 20)
    assert client.document("auxv") == Path(f"/proc/{client.server.program_pid}/auxv").read_bytes()
    assert client("qXfer:auxv:read::10000,10") == "l"


def test_the_description_fits_g_and_p(client):
    registers = list(ElementTree.fromstring(client.document("features", "target.xml")).iter("reg"))
    values = [client(f"p{number:x}") for number in range(len(registers))]
    assert [4 * len(value) for value in values] == [int(each.get("bitsize")) for each in registers]
    assert "".join(values) == client("g")


@pytest.mark.parametrize("offer", [GDB_18, ""], ids=["xml", "default layout"])
def test_writing_all_registers(stopped, offer):
    client = stopped(offer=offer)
    before = client("g")
    target = struct.pack("<Q", client.at["leave_with_42"]).hex()
    changed = before[: 16 * 16] + target + before[17 * 16 :]
    assert client(f"G{changed}") == "OK"
    assert client("g") == changed
    assert client("c").startswith("W2a")


def test_only_gdb_goes_without_writing_one_register(stopped, client):
    assert stopped(offer=f"{GDB_18};qRelocInsn+")("P1=0100000000000000") == ""
    assert client("P1=0100000000000000") == "OK"
    assert client("p1") == "0100000000000000"


def test_a_stale_copy_does_not_undo_the_side_effect_of_a_write(client):
    """A new PC clears the resume flag, which would let the thread pass a trigger there."""
    pc, flags = slice(16 * 16, 17 * 16), slice(17 * 16, 17 * 16 + 8)
    copy = list(client("g"))
    for place, value in ((flags, "02020100"), (pc, "0010000000000000"), (slice(2), "77")):
        copy[place] = value
        assert client("G" + "".join(copy)) == "OK"
    now = client("g")
    assert (now[flags], now[pc], now[:2]) == ("02020000", "0010000000000000", "77")


def test_a_value_that_the_kernel_refuses_does_not_wedge_the_thread(client):
    code_segment = "12"
    before = client(f"p{code_segment}")
    if client(f"P{code_segment}=01000000") == "OK":
        assert client(f"P{code_segment}={before}") == "OK"
    assert client("vCont;c").startswith("W00")


def test_expedited_registers_are_the_threads_own(client):
    fields = client.run_to(client.at["later"])
    expedited = {key: value for key, value in fields.items() if re.fullmatch("[0-9a-f]+", key)}
    assert len(expedited) >= 17
    assert expedited == {key: client(f"p{key}") for key in expedited}


def test_binary_and_hexadecimal_memory_agree(client):
    room, data = client.at["room"], bytes(range(256)) + b"}" * 99 + bytes(999) + b"*#$" * 99
    assert client(b"X%x,%x:%b" % (room, len(data), escaped(data))) == "OK"
    assert client.memory(room, len(data)) == data
    assert client(f"M{room + 1:x},{len(data):x}:{data.hex().upper()}") == "OK"
    assert client.binary(f"x{room + 1:x},{len(data):x}") == b"b" + data
    assert client(f"X{room:x},0:") == "OK"
    assert client(f"x{room:x},0") == "b"


def test_a_read_stops_at_the_end_of_a_mapping(client):
    end = edge(client)
    assert client.memory(end - 3, 100) == bytes(3)
    assert client.binary(f"x{end - 3:x},ffffffffffff") == b"b" + bytes(3)
    assert client(f"m{end:x},1").startswith("E")
    assert client(f"M{end - 1:x},2:0102").startswith("E")


@pytest.mark.parametrize("options", [[], ["--disable", "hardware"]], ids=["default", "traps"])
def test_a_breakpoint_is_hidden_and_outlasts_a_write(stopped, options):
    client = stopped(options=options)
    later = client.at["later"]
    code = client.memory(later - 4, 16)
    assert client(f"Z0,{later:x},1") == client(f"Z0,{later:x},1") == "OK"
    assert client.memory(later - 4, 16) == code
    assert client(f"qCRC:{later - 4:x},10") == f"C{crc(code):x}"
    assert client(b"qSearch:memory:%x;10;%b" % (later - 4, escaped(code))) == f"1,{later - 4:x}"
    assert client(f"M{later - 4:x},10:{code.hex()}") == "OK"
    assert "swbreak" in stop_fields(client("vCont;c"))
    assert client(f"z0,{later:x},1") == "OK"
    assert client("vCont;c").startswith("W00")


def test_crc_against_a_bitwise_reference(client):
    room, chance = client.at["room"], random.Random(1)
    data = chance.randbytes(5000)
    assert client(f"M{room:x},{len(data):x}:{data.hex()}") == "OK"
    for length in (0, 1, 2, 3, 255, 4096, 4999):
        assert int(client(f"qCRC:{room + 1:x},{length:x}")[1:], 16) == crc(data[1 : length + 1])


def test_search(client):
    room, needle = client.at["room"], b"a;#$}*\0z"

    def search(start, length):
        return client(b"qSearch:memory:%x;%x;%b" % (start, length, escaped(needle)))

    assert search(room, 3 << 20) == "0"
    place = room + (1 << 20) - 3  # astride any power-of-two chunk
    assert client(f"M{place:x},8:{needle.hex()}") == "OK"
    assert search(room, 3 << 20) == search(place, 8) == f"1,{place:x}"
    assert search(place, 7) == search(place + 1, 1 << 20) == "0"


def test_s_and_c(client):
    assert client("s").startswith("T05")
    assert pc(client) > client.at["ready"]
    assert client(f"s{client.at['later']:x}").startswith("T05")
    assert 0 < pc(client) - client.at["later"] <= 4
    assert client(f"c{client.at['leave_with_42']:x}").startswith("W2a")


def test_continuing_with_a_signal(client):
    assert client(f"C{USR1}").startswith(f"W{signal.SIGUSR1:02x}")


def test_stepping_with_a_signal_enters_the_handler(client):
    assert client(f"S{USR1}").startswith("T05")
    assert pc(client) == client.at["leave_with_number"]


def test_a_range_step_stops_outside_the_range_or_at_a_breakpoint(stopped):
    client = stopped("calls.c", until="long_line")
    start, end = client.at["long_line"], client.at["main"]
    assert client(f"vCont;r{start:x},{start:x}:{client.thread}").startswith("T05")
    assert 0 < pc(client) - start <= 4
    assert client(f"vCont;r{start:x},{end:x}:{client.thread}").startswith("T05")
    assert pc(client) == client.at["measure"]
    assert client(f"Z0,{end - 1:x},1") == "OK"
    assert "swbreak" in stop_fields(client(f"vCont;r0,{1 << 47:x}:{client.thread}"))
    assert pc(client) == end - 1


@pytest.mark.parametrize(("kind", "key"), [(2, "watch"), (3, "rwatch"), (4, "awatch")])
def test_watch_stop_reasons(client, kind, key):
    value = client.at["value"]
    assert client(f"Z{kind},{value:x},8") == "OK"
    assert int(stop_fields(client("vCont;c"))[key], 16) == value


def test_the_hardware_breakpoint_stop_reason(client):
    assert client(f"Z1,{client.at['later']:x},1") == "OK"
    assert "hwbreak" in stop_fields(client("vCont;c"))
    assert pc(client) == client.at["later"]


def test_syscall_stop_reasons(client):
    assert client("QCatchSyscalls:1;1") == "OK"
    assert stop_fields(client("vCont;c"))["syscall_entry"] == "1"
    assert stop_fields(client("vCont;c"))["syscall_return"] == "1"
    assert client("vCont;c") == f"W00;process:{client.server.program_pid:x}"


def test_listing_and_selecting_threads(stopped):
    client = stopped("crew.c", until="assembled")
    pid = client.server.program_pid
    threads = client("qfThreadInfo")[1:].split(",")
    assert client("qsThreadInfo") == "l"
    tids = [int(tid) for tid in os.listdir(f"/proc/{pid}/task")]
    assert sorted(threads) == sorted(f"p{pid:x}.{tid:x}" for tid in tids)
    stacks = set()
    for tid in tids:
        assert client(f"Hg{tid:x}") == client(f"Tp{pid:x}.{tid:x}") == "OK"
        assert client("qC") == f"QCp{pid:x}.{tid:x}"
        stacks.add(client("p7"))
    assert len(stacks) == 5


def test_thread_events(stopped):
    client = stopped("triggers.c", until="main")
    assert client("QThreadEvents:1") == "OK"
    for _ in range(3):
        created = stop_fields(client("vCont;c"))
        assert "create" in created
        assert client("vCont;c") == f"w00;{created['thread']}"
    assert client("vCont;c").startswith("W00")


def test_thread_options(stopped):
    client = stopped("triggers.c", until="main")
    assert client(f"QThreadOptions;0;1:{client.thread}") == "OK"
    cloned = stop_fields(client("vCont;c"))
    assert cloned["thread"] == client.thread
    assert client(f"QThreadOptions;0;2:{cloned['clone']}") == "OK"
    assert client("vCont;c") == f"w00;{cloned['clone']}"
    assert client("vCont;c").startswith("W00")


def test_no_resumed(stopped):
    client = stopped("triggers.c", until="visited")
    assert client(f"vCont;c:{client.thread}") == "N"
    assert client(f"T{client.thread}").startswith("E")
    assert client("vCont;c").startswith("W00")


def test_non_stop_notifications(stopped):
    client = stopped("crew.c", until="assembled")

    def drain(first):
        return [stop_fields(stop) for stop in (first, *iter(lambda: client("vStopped"), "OK"))]

    assert client("QNonStop:1") == "OK"
    assert len({stop["thread"] for stop in drain(client("?"))}) == 5
    assert client(f"Z0,{client.at['work']:x},1") == client("vCont;c") == "OK"
    hits = []
    while len(hits) < 4:
        hits += drain(client.notification().removeprefix("Stop:"))
    assert len({stop["thread"] for stop in hits if "swbreak" in stop}) == 4
    assert client(f"vCont;t:{client.thread}") == "OK"
    assert (notice := client.notification()).startswith("Stop:T00")
    assert [stop["thread"] for stop in drain(notice[5:])] == [client.thread]
    assert client(f"z0,{client.at['work']:x},1") == client("vCont;c") == "OK"
    assert client.notification().startswith("Stop:W00")


def test_an_interrupt_straight_after_a_resume(serve, raw, build):
    client = raw(serve(build("stubborn.c"), "block"))
    for _ in range(50):
        client.send("vCont;c")
        client.socket.sendall(b"\x03")
        assert client.reply().startswith("T02")


def test_a_program_killed_while_it_is_stopped(client):
    os.kill(client.server.program_pid, signal.SIGKILL)
    eventually(lambda: is_gone(client.server.program_pid))
    for payload in ("g", "m400000,1", "qfThreadInfo", "qXfer:threads:read::0,100", "Z0,401000,1"):
        assert client(payload)
    assert client("vCont;c").startswith("X09")


def test_k_ends_the_program_and_the_server(client):
    client.send("k")
    client.server.finish()
    assert client.server.status == 0
    assert is_gone(client.server.program_pid)


def test_r_restarts(client):
    assert client("!") == "OK"
    client.send("R00")
    assert stop_fields(client("?"))["thread"] != client.thread
    assert is_gone(client.server.program_pid)
    assert client("vCont;c").startswith("W00")


def test_the_program_and_its_arguments(serve, raw, build):
    program = build("report.c")
    client = raw(serve(program, "a", "b"))
    assert client("qExecAndArgs") == f"S;{hexed(program)};{hexed('a b')};"
    assert client("qAttached") == "0"


def test_files(client, tmp_path):
    path, data = tmp_path / "a b;#$é", bytes(range(256))
    assert client("vFile:setfs:0") == "F0"
    descriptor = client(f"vFile:open:{hexed(path)},a02,180")[1:]
    assert client(f"vFile:open:{hexed(path)},a02,180") == "F-1,11"
    assert client(b"vFile:pwrite:%b,2,%b" % (descriptor.encode(), escaped(data))) == "F100"
    assert path.read_bytes() == b"\0\0" + data
    assert client.binary(f"vFile:pread:{descriptor},1000,2") == b"F100;" + data
    assert client(f"vFile:pread:{descriptor},10,1000") == "F0;"

    def mode_and_size(request):
        return struct.unpack(">8xI16xQ28x", client.binary(request).removeprefix(b"F40;"))

    (link := tmp_path / "link").symlink_to(path.name)
    assert mode_and_size(f"vFile:fstat:{descriptor}") == (0o100600, 258)
    assert mode_and_size(f"vFile:stat:{hexed(link)}") == (0o100600, 258)
    assert mode_and_size(f"vFile:lstat:{hexed(link)}")[1] == len(path.name.encode())
    assert client.binary(f"vFile:readlink:{hexed(link)}").endswith(b";" + path.name.encode())
    assert client(f"vFile:close:{descriptor}") == "F0"
    assert client(f"vFile:close:{descriptor}") == "F-1,9"
    assert client(f"vFile:unlink:{hexed(path)}") == "F0"
    assert client(f"vFile:unlink:{hexed(path)}") == "F-1,2"
    assert client(f"vFile:open:{hexed('a' * 5000)},0,0") == "F-1,5b"


def test_the_servers_own_descriptors_are_out_of_reach(client):
    for descriptor in range(12):
        assert client(f"vFile:close:{descriptor:x}") == "F-1,9"
        assert client(f"vFile:pwrite:{descriptor:x},0,a") == "F-1,9"


def test_a_fifo_does_not_hang_the_server(client, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert client(f"vFile:open:{hexed(tmp_path / 'fifo')},0,0").startswith("F")
    assert client("vCont;c").startswith("W00")
