"""A malformed packet gets an error reply, and the debugging goes on."""

import random
import re

import pytest

from tests.rig.protocol import hexed, packet
from tests.rig.tools import x86_only

pytestmark = x86_only

HUGE = "f" * 16
MALFORMED = {
    "memory": f"""m m1 m, mzz,1 m1,zz m-1,1 m0,1 m{HUGE},10 m1{HUGE},1 x x1 x0,1 xg,1 M M1,1 M0,1:00
        M400000,2:00 M400000,1:0 M400000,1:zz M{HUGE},1:00 X X1,1 X0,1:a X400000,5:a""",
    "search": f"""qSearch:memory qSearch:memory:1 qSearch:memory:z;1;a qSearch:memory:0;10;a qCRC
        qCRC:1 qCRC:0,10 qCRC:z,z qCRC:{HUGE},{HUGE} qCRC:400000,{HUGE}""",
    "registers": f"p pzz p999 p-1 p{HUGE} P P0 P0= P0=00 P0=zz P999=00 G G0 G00 Gzz",
    "threads": f"""H Hg Hx0 Hgzz Hgp Hgp1. Hg7ffffff0 Hc7ffffff0 Hg{HUGE} T Tzz T7ffffff0
        qThreadExtraInfo qThreadExtraInfo,7ffffff0 qGetTLSAddr qGetTLSAddr:0,0 qGetTLSAddr:0,0,8
        QThreadEvents QThreadEvents:2 QThreadOptions;zz QThreadOptions;80 QThreadOptions;1:zz""",
    "resuming": """vCont vCont; vCont;x vCont;C vCont;Czz vCont;Cff vCont;c:zz vCont;r vCont;r1
        vCont;cc vCont;c;x C Czz S Szz czz szz C05;zz""",
    "settings": """QNonStop QNonStop:2 QPassSignals:zz QProgramSignals:zz QCatchSyscalls
        QCatchSyscalls:2 QCatchSyscalls:1;zz QDisableRandomization:x QStartupWithShell:
        QSetWorkingDir:z QSetWorkingDir:00 QEnvironmentHexEncoded:41 QEnvironmentHexEncoded:3d
        QEnvironmentHexEncoded:413d00 QEnvironmentUnset:4 qRcmd,z qRcmd,4""",
    "points": f"""Z Z0 Z0,1 Z0,z,1 Z0,0,1 Z0,{HUGE},1 Z2,400000,0 Z2,{HUGE},8 Z2,400000,{HUGE}
        Z0,401000,1;X Z0,401000,1;X5,22 Z0,401000,1;X1,zz Z0,401000,1;X1,ff Z0,401000,1;X1,22
        Z0,401000,1;cmds:2, Z0,401000,1;junk z z0 z0,z,1""",
    "processes": """vAttach vAttach;zz vAttach;0 vAttach;7ffffff0 vAttach;ffffffffff vRun;z vRun;00
        vRun;2f6e6f2f73756368 vKill;zz D;zz qAttached:zz""",
    "documents": """qXfer:features:read qXfer:features:read:none.xml:0,10 qXfer:auxv:read::z,1
        qXfer:threads:read::0 qXfer:exec-file:read:zz:0,10 qXfer:exec-file:read:7ffffff0:0,10
        qXfer:libraries-svr4:read:start:0,10 qXfer:libraries-svr4:read:start=8:0,10
        qXfer:siginfo:write::1000:a qXfer:siginfo:write::z:a qMemoryRegionInfo:z""",
}


def assert_goes_on(client):
    assert client.memory(client.at["pattern"], 256) == bytes(range(256))
    assert client("vCont;c").startswith("W00")
    client.server.expect("RESULT 1\n")


@pytest.mark.parametrize("family", MALFORMED)
@pytest.mark.parametrize(
    ("offer", "form"),
    [("error-message+", r"E\.\S+ .+"), ("swbreak+", r"E(\d\d|\..+)")],
    ids=["with text", "plain"],
)
def test_an_error_reply_and_the_debugging_goes_on(stopped, family, offer, form):
    client = stopped(offer=offer)
    replies = {payload: client(payload) for payload in MALFORMED[family].split()}
    assert {sent: got for sent, got in replies.items() if not re.fullmatch(form, got)} == {}
    assert_goes_on(client)


def test_old_clients_get_no_text_where_they_would_take_it_for_data(stopped):
    client = stopped(offer="swbreak+")
    for payload in ("m0,1", "qRcmd,z", "p999"):
        assert re.fullmatch(r"E\d\d", client(payload))


def test_quoted_input_cannot_break_the_reply(client):
    for payload in (b"m}\x03*\xff\n,1", b"qXfer:features:read:*}\0:0,1", b"vCont;" + b"*" * 5000):
        reply = client(payload)
        assert reply.startswith("E.") and len(reply) < 300
    assert_goes_on(client)


def test_an_unknown_process_is_not_taken_for_the_current_one(client):
    for payload in ("vKill;7ffffff0", "D;7ffffff0", "qAttached:7ffffff0", "Hgp7ffffff0.0"):
        assert client(payload).startswith("E.")
    assert_goes_on(client)


def test_resuming_an_unknown_thread_is_answered(client):
    assert client("vCont;c:p7ffffff0.7ffffff0")[0] in "EN"
    assert_goes_on(client)


def test_unknown_packets_get_the_empty_reply(client):
    unknown = "vMustReplyEmpty qNothing QNothing:1 qXfer:nothing:read::0,1 vFile:nothing:1 Z9,0,1"
    for payload in ["", "\xff\0", "y", "qCx", "vContinue", "qSupportedX", *unknown.split()]:
        assert client(payload) == "", payload
    assert_goes_on(client)


def test_malformed_file_requests(client):
    name = hexed("/dev/null")
    descriptor = client(f"vFile:open:{name},2,0")[1:]
    assert descriptor.isalnum()
    requests = f"""open: open:zz,0,0 open:00,0,0 open:{name},3,0 open:{name} close: close:zz
        pread:{descriptor} pread:{descriptor},1,{HUGE} pwrite:{descriptor},{HUGE},a pwrite: fstat:
        unlink:z readlink:0 stat:00 lstat:z setfs:zz setfs:{HUGE}"""
    for request in requests.split():
        assert re.fullmatch(r"F-1,\w+", client(f"vFile:{request}")), request
    assert_goes_on(client)


def test_a_wrong_checksum_is_refused_and_a_lost_reply_is_repeated(client):
    first = client("qC")
    client.marks = b""
    client.socket.sendall(b"$k#00")
    client.send("qC")
    client.acknowledges = False
    assert client.reply() == first
    assert client.marks == b"-+"
    client.socket.sendall(b"-")
    client.acknowledges = True
    assert client.reply() == first
    assert_goes_on(client)


def test_an_oversized_packet(client):
    size = int(client.features[0].removeprefix("PacketSize="), 16)
    assert "PacketSize" in client(b"X0,1:" + b"a" * size)
    assert_goes_on(client)


def test_noise_and_a_packet_sent_byte_by_byte(client):
    for byte in b"\r\nnoise$cut" + packet(b"m%x,2" % client.at["pattern"]):
        client.socket.sendall(bytes([byte]))
    assert client.reply() == "0001"
    assert_goes_on(client)


def test_requests_without_a_process(serve, raw):
    client = raw(serve(options=["--multi"]))
    assert client("!") == "OK"
    needy = """g p0 P0=00 G00 m1000,1 M1000,1:00 Z0,1000,1 z0,1000,1 c s vCont;c D vKill;1 T1 vRun;
        qCRC:0,1 qXfer:auxv:read::0,10 qXfer:siginfo:read::0,10 qXfer:libraries-svr4:read::0,10"""
    for payload in needy.split():
        assert client(payload).startswith("E."), payload
    assert client("qfThreadInfo") == "l"
    assert client(f"vRun;{hexed('/bin/true')}").startswith("T05")


@pytest.mark.parametrize("seed", range(3))
def test_random_fields_always_get_a_reply(client, seed):
    chance = random.Random(seed)
    names = """m x p T Hg z0, z2, qCRC: qSearch:memory: qGetTLSAddr: qThreadExtraInfo, qAttached:
        qXfer:auxv:read:: qXfer:libraries-svr4:read: qXfer:exec-file:read: qXfer:siginfo:read::
        vFile:pread: vFile:fstat: qMemoryRegionInfo: QPassSignals: qSymbol:""".split()  # noqa: SIM905
    values = ["", "0", "1", "-1", "400000", "7fffffff", "8" + "0" * 15, HUGE, "p0.0", "z", "\xff"]
    for _ in range(1000):
        fields = chance.choices(values, k=chance.randint(1, 3))
        client(chance.choice(names) + chance.choice(",,,;:").join(fields))
    assert_goes_on(client)
