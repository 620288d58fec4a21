"""The rules for who may connect. A debug port is a shell, so whatever is unknown is refused."""

import os
import pwd
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import NamedTuple

from stub.server.address import Address, TcpAddress

Host = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

ANY_USER = "any"
GATEWAY = "gateway"
_ROOT = 0
_MAPPED_IPV4 = IPv6Network("::ffff:0:0/96")


class Access(NamedTuple):
    """A peer on this machine is judged only by its user, and any other only by its address."""

    networks: tuple[Network, ...] = ()
    # COMM named a host, which admits whoever can reach that host from outside.
    any_host: bool = False
    # The users that --allow-user added.
    guests: frozenset[int] = frozenset()
    any_user: bool = False
    sudo_user: int | None = None

    def admits_user(self, uid: int | None) -> bool:
        """None stands for a user who could not be identified."""
        known = {_ROOT, os.geteuid(), self.sudo_user, *self.guests}
        return self.any_user or (uid is not None and uid in known)

    def admits_host(self, peer: Host, reached: Host) -> bool:
        # Address translation can bring an outsider to a loopback address.
        if self.any_host and not reached.is_loopback:
            return True
        return any(peer in network for network in self.networks)


def build_access(
    address: Address, hosts: Sequence[str], users: Sequence[str], environ: Mapping[str, str]
) -> Access:
    """Combine COMM, each --allow and --allow-user, and the environment. Raise ValueError."""
    networks = _parse_networks(hosts, "--allow")
    networks += _parse_networks([environ.get("TRAPLINE_ALLOW", "")], "TRAPLINE_ALLOW")
    names = split_list(users)
    sudo_user = environ.get("SUDO_UID", "")
    return Access(
        networks=(*networks, *_ssh_client(environ)),
        # Whoever lists hosts on the command line does not mean "and everyone else".
        any_host=isinstance(address, TcpAddress) and bool(address.host) and not hosts,
        guests=frozenset(_parse_user(name) for name in names if name != ANY_USER),
        any_user=ANY_USER in names,
        sudo_user=int(sudo_user) if sudo_user.isdecimal() else None,
    )


def split_list(values: Iterable[str]) -> list[str]:
    """The words of a repeatable option whose values are separated by commas or spaces."""
    return " ".join(values).replace(",", " ").split()


def parse_host(text: str) -> Host:
    """Parse an address into the form that the rules use, without a zone or IPv4 mapped to IPv6."""
    host = ip_address(text.partition("%")[0])
    return host.ipv4_mapped or host if isinstance(host, IPv6Address) else host


def host_refusal(peer: Host) -> str:
    return f"refused a connection from host {peer}; to admit it, add --allow {peer}"


def user_refusal(uid: int | None) -> str:
    if uid is None:
        who, name = "a local user who could not be identified", ANY_USER
    else:
        name = str(uid)
        with suppress(KeyError):
            name = pwd.getpwuid(uid).pw_name
        who = f"local user {name} (uid {uid})"
    return f"refused a connection from {who}; to admit it, add --allow-user {name}"


def _parse_networks(values: Iterable[str], source: str) -> list[Network]:
    networks: list[Network] = []
    for word in split_list(values):
        if word.lower() == GATEWAY:
            networks += map(ip_network, default_gateways())
        else:
            networks.append(_parse_network(word, source))
    return networks


def _parse_network(text: str, source: str) -> Network:
    try:
        network = ip_network(text.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        raise ValueError(
            f"{source}: '{text}' is not an IP address or a network such as 192.168.1.0/24,"
            f" nor the word '{GATEWAY}'"
        ) from None
    if isinstance(network, IPv6Network) and network.subnet_of(_MAPPED_IPV4):
        first = network.network_address.ipv4_mapped
        return IPv4Network((first, network.prefixlen - _MAPPED_IPV4.prefixlen))
    return network


def _ssh_client(environ: Mapping[str, str]) -> list[Network]:
    for name in ("SSH_CONNECTION", "SSH_CLIENT"):
        # A login over a Unix socket or vsock has UNKNOWN here, and admits nobody.
        with suppress(ValueError):
            return [ip_network(parse_host(environ.get(name, "").partition(" ")[0]))]
    return []


def _parse_user(name: str) -> int:
    try:
        return int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid
    except KeyError:
        raise ValueError(f"--allow-user: there is no user '{name}'; give a name or a uid") from None


def default_gateways(tables: Path = Path("/proc/net")) -> list[Host]:
    """The routers of the default routes. A container's published ports are reached from them."""
    found: list[Host] = []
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
