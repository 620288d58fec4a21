"""The routers of the default routes. A container's published ports are reached from them."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path


def default_gateways(tables: Path = Path("/proc/net")) -> list[IPv4Address | IPv6Address]:
    found: list[IPv4Address | IPv6Address] = []
    for _, _, gateway, _, _, _, _, mask, *_ in _rows(tables / "route"):
        if mask == b"00000000":
            found.append(IPv4Address(struct.pack("=I", int(gateway, 16))))
    for _, prefix_length, _, _, gateway, *_ in _rows(tables / "ipv6_route"):
        if prefix_length == b"00":
            found.append(IPv6Address(int(gateway, 16)))
    # A route straight onto a link, or one that rejects, has no router.
    return [host for host in found if not host.is_unspecified]


def _rows(table: Path) -> Iterator[list[bytes]]:
    with suppress(FileNotFoundError):  # a kernel without this version of IP
        yield from map(bytes.split, table.read_bytes().splitlines())
