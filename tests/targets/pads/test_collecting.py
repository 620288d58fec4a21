"""Collecting pads, really run on each CPU, against the interpreter."""

import random
import signal
from collections import Counter
from types import SimpleNamespace

import pytest

from stub.targets.bytecode.opcodes import Op
from stub.targets.pads import examine_plan
from stub.targets.tracing import Actions, Tally, frames
from stub.targets.tracing.plans import CELLS, FILL, FRAME_UNIT, FRAMES, GATE, LIMIT, Plan, Task
from stub.targets.tracing.recording import Recording
from tests.targets.pads.cpus import PAGE, WITH_PADS
from tests.targets.pads.expressions import constant, op
from tests.targets.pads.test_conditions import NOPS

pytestmark = pytest.mark.parametrize("name", WITH_PADS)

RING = 0x22_0000_0000
HITS, USAGE, VARIABLE = (RING + CELLS + 16 * n for n in range(3))
END = op(Op.END)
COUNT_UP = op(Op.GETV, 5) + constant(1) + op(Op.ADD) + op(Op.SETV, 5) + op(Op.TRACEV, 5) + END


def prepare(cpu, rng, expressions, limit=PAGE, registers=True):
    task = Task(9, b"", registers, tuple(expressions), 0, HITS, USAGE)
    nop = bytes.fromhex(NOPS[cpu.name])
    cpu.write(cpu.site, nop + cpu.traps(8))
    cpu.write(cpu.stack.start, bytes(len(cpu.stack)))
    cpu.write(RING, bytes(256))
    cpu.write(RING + LIMIT, limit.to_bytes(8, "little"))
    cpu.write(RING + FRAMES, rng.randbytes(PAGE))
    plan = Plan(RING, (task,), ((5, VARIABLE),))
    return cpu.place(examine_plan(cpu.arch, cpu.site, nop, plan), rng)


def state(cpu):
    return [cpu.load(cell) for cell in (RING, RING + FILL, HITS, USAGE, VARIABLE)]


def interpreted(cpu, registers, expressions):
    thread = SimpleNamespace(
        process=SimpleNamespace(arch=cpu.arch, read_memory=cpu.read),
        get=lambda register: registers.get(register.name, 0),
        read_registers=lambda all: [registers.get(r.name, 0).to_bytes(8, "little") for r in all],
    )
    recording = Recording(thread, {}, counts := Counter(), PAGE)
    recording.perform(Actions(1, tuple(expressions)))
    return frames.Frame(9, cpu.site, recording.blocks), counts[Tally.VARIABLE, 5]


def random_action(cpu, rng):
    address, length = constant(cpu.data + rng.randrange(2000)), rng.choice([rng.randrange(200), 64])
    return rng.choice(
        [
            COUNT_UP,
            address + constant(length) + op(rng.choice([Op.TRACE, Op.TRACENZ])) + END,
            address + op(rng.choice([Op.TRACE_QUICK, Op.TRACE16]), length) + op(Op.REF8) + END,
        ]
    )


def test_frames_are_the_interpreters(cpu):
    rng = random.Random(1)
    for _ in range(60):
        cpu.write(cpu.data, bytes(rng.randrange(50) for _ in range(PAGE)))
        expressions = [random_action(cpu, rng) for _ in range(rng.randrange(6))]
        prepare(cpu, rng, expressions)
        registers = cpu.random_registers(rng)
        _, after = cpu.run(registers)
        assert after == {**registers, cpu.pc: cpu.site + len(NOPS[cpu.name]) // 2}
        frame, value = interpreted(cpu, registers, expressions)
        size = len(frame.encode())
        assert state(cpu) == [0, FRAME_UNIT + size, 1, size, value]
        assert frames.decode(cpu.read(RING + FRAMES, size)) == frame


def undo(cpu, pad, registers):
    origin = pad.origins[registers[cpu.pc]]
    if (begun := origin.transaction) and not registers.get(begun.unless):
        for cell in begun.cells:
            cpu.write(cell, cpu.read(cell + 8, 8))
        cpu.write(begun.lock, bytes(8))
    return origin


def test_a_stop_anywhere_leaves_all_or_nothing(cpu):
    rng = random.Random(2)
    cpu.write(cpu.data, b"ab\0")
    expressions = [COUNT_UP, constant(cpu.data) + constant(9) + op(Op.TRACENZ) + END]
    registers, outcomes = cpu.random_registers(rng), Counter()
    size = len(interpreted(cpu, registers, expressions)[0].encode())
    pad = prepare(cpu, random.Random(3), expressions)
    for address in (pc for pc in pad.origins if pc < pad.copies[cpu.site]):
        prepare(cpu, random.Random(3), expressions)
        cpu.write(address, cpu.arch.trap)
        _, after = cpu.run(registers)
        if after[cpu.pc] == address:
            done = undo(cpu, pad, after).done
            assert state(cpu) == [done * n for n in (0, FRAME_UNIT + size, 1, size, 1)]
            assert cpu.roll_back(pad, after) == registers
            outcomes[done] += 1
    assert outcomes[False] > 100
    assert outcomes[True] > 3


@pytest.mark.parametrize("obstacle", ["fault", "full", "locked", "shut"])
def test_what_a_pad_cannot_finish_is_left_to_the_stub(cpu, obstacle):
    rng = random.Random(4)
    expressions = [COUNT_UP, constant(8) + op(Op.TRACE_QUICK, 8) + END]
    pad = prepare(cpu, rng, expressions, limit=8 if obstacle == "full" else PAGE)
    if obstacle in ("locked", "shut"):
        cpu.write(RING + GATE * (obstacle == "shut"), b"\1")
    registers = cpu.random_registers(rng)
    number, after = cpu.run(registers)
    assert number == (signal.SIGSEGV if obstacle == "fault" else signal.SIGTRAP)
    assert not undo(cpu, pad, after).done
    assert state(cpu) == [obstacle == "locked", 0, 0, 0, 0]
    assert cpu.roll_back(pad, after) == registers
