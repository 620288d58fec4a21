"""Selecting, listing and asking about threads."""

from binascii import hexlify

from stub.rsp.client import Client
from stub.rsp.syntax import OK, BadPacket, fields, flag, number, shown, thread_id
from stub.targets.api.requests import EVERY_THREAD, ThreadId
from stub.targets.loader.tls import tls_address

OPTION_CLONE, OPTION_EXIT = 1, 2
_THREADS_PER_REPLY = 4096


def select(client: Client, arguments: bytes) -> bytes:
    purpose, pattern = arguments[:1], thread_id(arguments[1:])
    if purpose not in (b"g", b"c"):
        raise BadPacket(f"H selects a thread for g or c, not for {shown(purpose)}")
    if purpose == b"c":
        client.selected_to_run = client.thread(pattern).id if pattern.tid > 0 else pattern
    elif pattern.tid > 0 or not _is_selected(client, pattern):
        _select_for_access(client, pattern)
    return OK


def _is_selected(client: Client, pattern: ThreadId) -> bool:
    return pattern.matches(client.selected) and client.selected.pid in client.target.processes


def _select_for_access(client: Client, pattern: ThreadId) -> None:
    """gdb ignores an error here, so what it means for a dead thread must not reach another."""
    if pattern.pid in client.target.processes or pattern.pid in client.ended():
        client.selected = pattern
    client.selected = client.thread(pattern).id if max(pattern) > 0 else pattern


def check_alive(client: Client, arguments: bytes) -> bytes:
    client.thread(thread_id(arguments))
    return OK


def current(client: Client, _: bytes) -> bytes:
    return b"QC" + client.thread_text(client.any_thread().id)


def list_first(client: Client, _: bytes) -> bytes:
    client.unlisted_threads = [thread.id for thread in client.list_threads()]
    return list_more(client, b"")


def list_more(client: Client, _: bytes) -> bytes:
    batch = client.unlisted_threads[:_THREADS_PER_REPLY]
    del client.unlisted_threads[:_THREADS_PER_REPLY]
    return b"m" + b",".join(map(client.thread_text, batch)) if batch else b"l"


def extra_info(client: Client, arguments: bytes) -> bytes:
    """Send the thread's name, which a gdb without XML has no other way to learn."""
    name, _ = client.thread(thread_id(arguments)).name_and_core()
    return hexlify(name or b" ")


def thread_local_address(client: Client, arguments: bytes) -> bytes:
    thread, offset, link_map = fields(arguments, b",", 3)
    return b"%x" % tls_address(client.thread(thread_id(thread)), number(link_map), number(offset))


def set_events(client: Client, arguments: bytes) -> bytes:
    client.target.policy.thread_events = flag(arguments)
    return OK


def set_options(client: Client, arguments: bytes) -> bytes:
    settings = []
    for item in arguments.split(b";"):
        text, colon, threads = item.partition(b":")
        options = number(text)
        if options & ~(OPTION_CLONE | OPTION_EXIT):
            raise BadPacket(f"unknown thread options {options:#x}")
        settings.append((options, thread_id(threads) if colon else EVERY_THREAD))
    if running := client.target.running:
        for bits, pattern in settings:
            running.set_thread_options(pattern, bool(bits & OPTION_CLONE), bool(bits & OPTION_EXIT))
    return OK
