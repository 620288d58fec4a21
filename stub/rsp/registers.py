"""Reading and writing registers."""

from binascii import hexlify
from collections.abc import Sequence

from stub.rsp.client import Client
from stub.rsp.syntax import OK, BadPacket, fields, hex_bytes, number
from stub.targets.api.target import refuse
from stub.targets.arch import Architecture
from stub.targets.arch.registers import Register


def known_registers(client: Client, arch: Architecture) -> Sequence[Register]:
    file = arch.register_file
    return file.registers if client.reads_description_of(arch) else file.assumed_registers


def read_all(client: Client, _: bytes) -> bytes:
    thread = client.thread()
    return hexlify(b"".join(thread.read_registers(known_registers(client, thread.process.arch))))


def write_all(client: Client, arguments: bytes) -> bytes:
    thread, data = client.thread(), hex_bytes(arguments)
    registers = known_registers(client, thread.process.arch)
    size = sum(register.size for register in registers)
    if len(data) != size:
        raise BadPacket(f"the registers take {size} bytes, not {len(data)}")
    writing, offset = thread.writing or refuse(client.target, "write registers"), 0
    for register in registers:
        writing.write_register(register, data[offset : offset + register.size])
        offset += register.size
    return OK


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
    (thread.writing or refuse(client.target, "write registers")).write_register(register, value)
    return OK
