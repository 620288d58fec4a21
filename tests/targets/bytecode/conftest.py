import pytest

from stub.targets import TargetError


class FakeMachine:
    """Registers, and one run of memory that starts at `origin`."""

    byte_order = "little"
    word_size = 8
    origin = 0x1000

    def __init__(self):
        self.registers = {}
        self.memory = b""
        self.printed = b""

    def register(self, number):
        return self.registers[number]

    def read_memory(self, address, length):
        if not 0 <= address - self.origin < len(self.memory):
            raise TargetError("unmapped")
        return self.memory[address - self.origin :][:length]

    def output(self, data):
        self.printed += data


@pytest.fixture
def machine():
    return FakeMachine()
