import random
from ipaddress import IPv6Address
from socket import AF_INET, AF_INET6

import pytest

from stub.server.address import SerialAddress, StdioAddress, TcpAddress, UnixAddress, parse_address


@pytest.mark.parametrize(
    ("text", "address"),
    [
        (":1234", TcpAddress("", 1234)),
        ("localhost:0", TcpAddress("localhost", 0)),
        (" 10.0.0.1: 65535 ", TcpAddress("10.0.0.1", 65535)),
        ("[::1]:5", TcpAddress("::1", 5)),
        ("::1:5", TcpAddress("::1", 5)),
        ("[fe80::1%eth0]:5", TcpAddress("fe80::1%eth0", 5)),
        ("tcp:board:5", TcpAddress("board", 5)),
        ("tcp::5", TcpAddress("", 5)),
        ("tcp:5", TcpAddress("", 5)),
        ("TCP4:localhost:5", TcpAddress("localhost", 5, AF_INET)),
        ("tcp6:[::1]:5", TcpAddress("::1", 5, AF_INET6)),
        ("tcp6:::1:5", TcpAddress("::1", 5, AF_INET6)),
        ("-", StdioAddress()),
        ("stdio", StdioAddress()),
        ("unix:/run/a b:1", UnixAddress("/run/a b:1")),
        ("ttyS0", SerialAddress("ttyS0")),
        ("/dev/serial/by-path/usb-0:1:1", SerialAddress("/dev/serial/by-path/usb-0:1:1")),
    ],
)
def test_forms(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("1234", "write :1234"),
        ("localhost:", "lacks a port"),
        ("[::1]", "lacks a port"),
        ("[::1:5", "brackets"),
        (":65536", "out of range"),
        (":-1", "neither a decimal number nor a service"),
        (":12ab", "neither a decimal number nor a service"),
        ("unix:", "lacks the socket's path"),
        ("udp:host:1", "UDP"),
    ],
)
def test_errors(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_address(text)


def test_ipv6_addresses_survive_with_or_without_brackets():
    rng = random.Random(1)
    for _ in range(300):
        host = str(IPv6Address(rng.getrandbits(128) >> rng.randrange(128)))
        port = rng.randrange(65536)
        form = rng.choice(["{}:{}", "[{}]:{}", "tcp:{}:{}", "tcp:[{}]:{}"])
        assert parse_address(form.format(host, port)) == TcpAddress(host, port)
