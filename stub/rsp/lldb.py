"""The queries that lldb adds to the protocol."""

from binascii import hexlify

from stub.rsp.client import Client
from stub.rsp.stop_replies import stop_reply
from stub.rsp.syntax import OK, BadPacket, number, thread_id
from stub.targets.api.stops import Signalled
from stub.targets.arch import Architecture
from stub.targets.arch.host import host_architecture
from stub.targets.formats.maps import LETTERS
from stub.targets.loader.libraries import rendezvous_pointer


def _platform(arch: Architecture) -> bytes:
    triple, order = hexlify(arch.triple.encode()), arch.byte_order.encode()
    return b"triple:%b;ostype:linux;ptrsize:%d;endian:%b;" % (triple, arch.word_size, order)


def host_info(client: Client, _: bytes) -> bytes:
    client.dialect.is_lldb = True
    arch = client.process().arch if client.target.processes else host_architecture()
    when = b"before" if arch.triggers.stops_before_access else b"after"
    return _platform(arch) + b"watchpoint_exceptions_received:%b;" % when


def process_info(client: Client, _: bytes) -> bytes:
    process = client.process()
    return b"pid:%x;%b" % (process.pid, _platform(process.arch))


def thread_stop_info(client: Client, arguments: bytes) -> bytes:
    """lldb asks this of every thread, for its name and whether it has a reason to stop."""
    thread, selected = client.thread(thread_id(arguments)), client.selected
    stop = client.latest_stop
    own_stop = stop if stop and stop.thread == thread.id else Signalled(thread.id, 0)
    reply = stop_reply(client, own_stop)
    client.selected, client.latest_stop = selected, stop
    return reply


def enable_error_text(client: Client, _: bytes) -> bytes:
    client.dialect.lldb_error_text = True
    return OK


def library_list_address(client: Client, _: bytes) -> bytes:
    address = rendezvous_pointer(client.process())
    if address is None:
        raise BadPacket("the program is not dynamically linked")
    return b"%x" % address


def region_info(client: Client, arguments: bytes) -> bytes:
    process, address = client.process(), number(arguments or b"0")
    region = next((each for each in process.regions() if each.end > address), None)
    if region is None or region.start > address:
        end = region.start if region else (1 << 8 * process.arch.word_size) - 1
        return b"start:%x;size:%x;" % (address, max(end - address, 0))
    rights = LETTERS[region.protection].replace(b"-", b"")
    name = b"name:%b;" % hexlify(region.path) if region.path else b""
    size = region.end - region.start
    return b"start:%x;size:%x;permissions:%b;%b" % (region.start, size, rights, name)
