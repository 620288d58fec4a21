"""Reading and writing registers."""

from binascii import hexlify
from collections.abc import Sequence

from stub.rsp.client import Client
from stub.rsp.syntax import OK, BadPacket, fields, hex_bytes, number
from stub.targets.api.target import refuse
from stub.targets.arch import Architecture
from stub.targets.arch.host import host_architecture
from stub.targets.arch.registers import Register


def known_registers(client: Client, arch: Architecture) -> Sequence[Register]:
    file = arch.register_file
    return file.registers if client.reads_description_of(arch) else file.assumed_registers


def is_better_off_without_p(client: Client) -> bool:
    """Given `P`, gdb restores every register after a function call, each with a packet.

    Without it, gdb reads them all and then writes only those that have changed. That needs a `G`
    that holds every register.
    """
    return client.dialect.is_gdb and client.reads_description_of(host_architecture())


def read_all(client: Client, _: bytes) -> bytes:
    thread = client.thread()
    data = b"".join(thread.read_registers(known_registers(client, thread.process.arch)))
    client.register_copies[thread.id] = data
    return hexlify(data)


def write_all(client: Client, arguments: bytes) -> bytes:
    """A write can change other registers too, and the client's stale copies must not undo that."""
    thread, data = client.thread(), hex_bytes(arguments)
    registers = known_registers(client, thread.process.arch)
    size = sum(register.size for register in registers)
    if len(data) != size:
        raise BadPacket(f"the registers take {size} bytes, not {len(data)}")
    writing = thread.writing or refuse(client.target, "write registers")
    writing.write_registers(_changes(registers, client.register_copies.get(thread.id, b""), data))
    client.register_copies[thread.id] = data
    return OK


def _changes(registers: Sequence[Register], old: bytes, new: bytes) -> list[tuple[Register, bytes]]:
    changes, start = [], 0
    for register in registers:
        place = slice(start, start := start + register.size)
        if new[place] != old[place]:
            changes.append((register, new[place]))
    return changes


def read_one(client: Client, arguments: bytes) -> bytes:
    thread = client.thread()
    register = thread.process.arch.register_file.numbered(number(arguments))
    return hexlify(thread.read_registers([register])[0])


def write_one(client: Client, arguments: bytes) -> bytes:
    thread = client.thread()
    which, text = fields(arguments, b"=", 2)
    register, value = thread.process.arch.register_file.numbered(number(which)), hex_bytes(text)
    if len(value) != register.size:
        raise BadPacket(f"{register.name} takes {register.size} bytes, not {len(value)}")
    client.register_copies.pop(thread.id, None)
    writing = thread.writing or refuse(client.target, "write registers")
    writing.write_registers([(register, value)])
    return OK
