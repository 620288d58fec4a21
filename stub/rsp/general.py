"""Setting up a connection, and the monitor."""

from stub.rsp.client import Client
from stub.rsp.framing import PACKET_SIZE
from stub.rsp.syntax import OK, flag, hex_bytes
from stub.targets import TargetError
from stub.targets.arch.host import host_architecture

# These features are announced only to a client that has offered them.
_MUTUAL = (
    b"multiprocess+", b"swbreak+", b"hwbreak+", b"fork-events+", b"vfork-events+",
    b"exec-events+", b"no-resumed+", b"error-message+", b"single-inf-arg+", b"multi-wp-addr+",
)  # fmt: skip


def negotiate(client: Client, offer: bytes, ours: list[bytes]) -> bytes:
    # Scripts send a bare qSupported at any time, only to read the answer.
    if offer:
        _take_offer(client, offer.split(b";"))
    offered = client.dialect.features
    if client.dialect.is_gdb and not client.reads_description_of(host_architecture()):
        # A gdb without XML cannot parse this list, yet asks for thread names only in its absence.
        ours.remove(b"qXfer:threads:read+")
    mutual = [feature for feature in _MUTUAL if feature in offered]
    return b";".join([b"PacketSize=%x" % PACKET_SIZE, *ours, *mutual])


def _take_offer(client: Client, offered: list[bytes]) -> None:
    features = client.dialect.features = frozenset(offered)
    client.dialect.offers_xml = any(item.startswith(b"xmlRegisters=") for item in features)
    policy = client.target.policy
    policy.forks = {b"fork-events+", b"multiprocess+"} <= features
    policy.vforks = {b"vfork-events+", b"multiprocess+"} <= features
    policy.nothing_running = b"no-resumed+" in features
    policy.foreign_traps = b"swbreak+" in features
    policy.several_watch_hits = b"multi-wp-addr+" in features


def stop_acknowledging(client: Client, _: bytes) -> bytes:
    client.dialect.acknowledges = False
    return OK


def enter_extended_mode(client: Client, _: bytes) -> bytes:
    client.dialect.extended = True
    return OK


def set_non_stop(client: Client, arguments: bytes) -> bytes:
    client.target.policy.non_stop = flag(arguments)
    return OK


def run_monitor_command(client: Client, arguments: bytes) -> bytes:
    from stub import monitor  # most sessions never pay for loading it

    line = hex_bytes(arguments).decode(errors="replace")
    client.mark_stop()
    process = client.any_thread().process if client.target.threads() else None
    context = monitor.Context(client.target, process, lambda text: client.print(f"{text}\n"))
    try:
        client.print(monitor.run(context, line).text)
    except (monitor.CommandError, TargetError) as error:
        client.print(f"{error}\n")
        return b"E01"
    client.server.exit_requested = client.server.exit_requested or context.exit_requested
    return OK
