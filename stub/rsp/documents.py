"""qXfer: objects that the client reads a piece at a time."""

import re
from collections.abc import Callable
from html import escape as escape_markup

from stub.rsp.client import Client
from stub.rsp.description import describe
from stub.rsp.framing import PACKET_SIZE, escape, unescape
from stub.rsp.syntax import UNSUPPORTED, BadPacket, fields, number, numbers, process_id, shown
from stub.rsp.tracing import frames
from stub.targets import TargetError
from stub.targets.api.target import refuse
from stub.targets.loader.libraries import list_libraries

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# A parser would turn these into spaces in an attribute.
_WHITE_SPACE = {code: f"&#{code};" for code in b"\t\n\r"}


def _text(value: bytes | str) -> bytes:
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    markup = escape_markup(_NOT_IN_XML.sub("\ufffd", text))
    return markup.translate(_WHITE_SPACE).encode(errors="replace")


def _features(client: Client, annex: bytes) -> bytes:
    if annex != b"target.xml":
        raise BadPacket(f"there is no description named {shown(annex)}")
    arch = client.process().arch
    return describe(arch, client.reads_description_of(arch))


def _threads(client: Client, _: bytes) -> bytes:
    rows = []
    for thread in client.list_threads():
        name, core = thread.name_and_core()
        known = b"" if core is None else b' core="%d"' % core
        known += b' name="%b"' % _text(name) if name else b""
        rows.append(b'<thread id="%b"%b/>' % (client.thread_text(thread.id), known))
    return b"<threads>%b</threads>" % b"".join(rows)


def _libraries(client: Client, annex: bytes) -> bytes:
    """`start` asks only for the libraries from that one to the end of its namespace."""
    wanted = dict(fields(item, b"=", 2) for item in annex.split(b";") if item)
    main, libraries = list_libraries(client.process())
    if start := number(wanted.get(b"start", b"0")):
        first = next((i for i, each in enumerate(libraries) if each.link_map == start), None)
        if first is None and start != main:
            raise BadPacket(f"no library has its link map at {start:#x}")
        tail = libraries[first or 0 :]
        main, libraries = None, [each for each in tail if each.namespace == tail[0].namespace]
    row = b'<library name="%b" lm="%#x" l_addr="%#x" l_ld="%#x" lmid="%#x"/>'
    rows = b"".join(row % (_text(library.name), *library[1:]) for library in libraries)
    head = b' main-lm="%#x"' % main if main else b""
    return b'<library-list-svr4 version="1.0"%b>%b</library-list-svr4>' % (head, rows)


def _executable(client: Client, annex: bytes) -> bytes:
    process = client.target.processes.get(process_id(annex)) if annex else client.process()
    if process is None:
        raise BadPacket(f"process {process_id(annex)} is not being debugged")
    return process.executable()


def _os_data(client: Client, annex: bytes) -> bytes:
    try:
        os_info = client.target.os_info or refuse(client.target, "describe the system")
        table = os_info.os_table(annex.decode(errors="replace"))
    except TargetError:
        return b""  # gdb has a message of its own for a listing that does not exist
    cell = b'<column name="%b">%b</column>'
    rows = (
        b"".join(cell % (_text(n), _text(v)) for n, v in zip(table.columns, row, strict=True))
        for row in table.rows
    )
    items = b"".join(b"<item>%b</item>" % row for row in rows)
    return b'<osdata type="%b">%b</osdata>' % (_text(annex or b"types"), items)


READERS: dict[bytes, Callable[[Client, bytes], bytes]] = {
    b"features": _features,
    b"threads": _threads,
    b"libraries-svr4": _libraries,
    b"exec-file": _executable,
    b"osdata": _os_data,
    b"traceframe-info": frames.contents,
    b"auxv": lambda client, _: client.process().auxv(),
    b"siginfo": lambda client, _: client.thread().read_siginfo(),
}
FEATURES = (
    *(b"qXfer:%b:read+" % name for name in READERS),
    b"qXfer:siginfo:write+",
    b"augmented-libraries-svr4-read+",
)


def transfer(client: Client, arguments: bytes) -> bytes:
    name, operation, annex, rest = fields(arguments, b":", 4)
    if operation == b"read" and name in READERS:
        return _read(client, name, annex, *numbers(rest, 2))
    if (name, operation) == (b"siginfo", b"write"):
        offset, data = fields(rest, b":", 2)
        return _write_siginfo(client, number(offset), unescape(data))
    return UNSUPPORTED


def _read(client: Client, name: bytes, annex: bytes, offset: int, length: int) -> bytes:
    """Read one piece. All pieces come from a snapshot that is made when the first is read."""
    document = client.documents.pop((name, annex), None)
    if document is None or offset == 0:
        document = READERS[name](client, annex)
    end = offset + min(length, PACKET_SIZE)
    more = end < len(document)
    if more and name != b"siginfo":
        client.documents = {(name, annex): document}
    return (b"m" if more else b"l") + escape(document[offset:end])


def _write_siginfo(client: Client, offset: int, data: bytes) -> bytes:
    thread = client.thread()
    info = thread.read_siginfo()
    if offset + len(data) > len(info):
        raise BadPacket(f"siginfo has only {len(info)} bytes")
    writing = thread.writing or refuse(client.target, "write signal information")
    writing.write_siginfo(info[:offset] + data + info[offset + len(data) :])
    return b"%x" % len(data)
