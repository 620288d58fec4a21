"""Tracepoint packets that gdb would not send."""

import pytest

HUGE = "f" * 16
MALFORMED = f"""QTDP QTDP:1 QTDP:0:1:E:0:0 QTDP:10000:1:E:0:0 QTDP:2:1:Q:0:0 QTDP:2:1:E:0:0:S
    QTDP:2:1:E:0:0:X2,27 QTDP:2:1:E:0:0:X1,ff QTDP:-9:1:R1 QTDP:-1:1:L QTDP:-1:1:M1,2
    QTDP:-1:1:X1,0c QTDP:-1:1:M10000,0,1 QTDPsrc:1:1 QTDPsrc:1:1:at:zz QTDV QTDV:0:0:0:61
    QTDV:2:z:0:61 QTDV:2:0:0:6 QTEnable:9:1 QTDisable:1 QTro:1 QTro:z,z QTDisconnected:2
    QTBuffer QTBuffer:circular:2
    QTBuffer:size:{HUGE} QTNotes:user QTNotes:user:z QTFrame QTFrame:z QTFrame:pc:z QTFrame:range:1
    QTFrame:near:1 qTV qTP:1 qTBuffer:1 QTSave:00 QTSave:2f6e6f2f73756368 QTStart""".split()


@pytest.fixture
def client(serve, raw, passes):
    return raw(serve(passes, 1, 3))


def test_malformed_packets_get_a_reason(client):
    assert client("QTDP:1:1:E:0:0") == "OK"  # at an address that is not mapped
    assert [packet for packet in MALFORMED if not client(packet).startswith("E.")] == []
    assert client("qTStatus").startswith("T0;terror:")
    assert client("vCont;c").startswith("W00")


def test_an_empty_buffer(client):
    assert [client(p) for p in ("QTFrame:0", "qTBuffer:0,10", "qTV:7")] == ["F-1", "l", "U"]
