"""Against the CPU: run random instructions, and ask its debug registers what they touched."""

import random
import signal

import pytest

from stub.targets.arch.triggers import Trigger, TriggerKind

# Stack and string instructions, and xlat.
IMPLICIT = bytes.fromhex("50 53 58 5b 60 61 68 6a 9c a4 a5 a6 a7 aa ab ac ad ae af c2 c3 c9 d7 e8")
VECTOR_MASKED = bytes.fromhex("2c 2d 2e 2f 8c 8e")


def random_code(generator, long_mode):
    """Any opcode of the legacy, VEX and EVEX maps, with [bx + disp8] or [bx + cx*2 + disp8]."""
    pick, bits = generator.choice, generator.getrandbits
    legacy = pick([b"", b"", b"\x66", b"\xf2", b"\xf3"]) + pick([b"", b"\x48" * long_mode])
    if bits(4) == 0:
        return pick([b"", b"\x66", b"\xf3", b"\x48" * long_mode]) + bytes(
            [pick(IMPLICIT), 8, 0, 0, 0]
        )
    opcode_map, width_and_prefix = generator.randint(1, 3), bits(1) << 7 | bits(2)
    evex_options = pick([0, 0x20, 0x40]) | pick([0, 0, 0x10]) | 8
    start = pick(
        [
            legacy,
            legacy + pick([b"\x0f", b"\x0f", b"\x0f\x38", b"\x0f\x3a"]),
            bytes([0xC4, 0xE0 | opcode_map, 0x78 | width_and_prefix | bits(1) << 2]),
            bytes([0x62, 0xF0 | opcode_map, 0x7C | width_and_prefix, evex_options]),
        ]
    )
    register = bits(3) << 3
    address = pick([[0x43 | register], [0x44 | register, 0x4B]])
    return start + bytes([bits(8), *address, pick([0, 1, 0xFF]), 1, 1, 1, 1])


def starting_registers(tracee):
    middle = tracee.DATA.start + len(tracee.DATA) // 2
    values = {"ax": 7, "cx": 32, "dx": 0, "bx": middle, "si": middle + 1024, "di": middle + 2048}
    values |= {"sp": middle - 1024, "bp": middle - 2048}
    prefix = tracee.arch.sp.name[0]
    return {prefix + name: value for name, value in values.items()} | {"eflags": 0x202}


def observe(tracee, code, kind, probes):
    """Which of the probed bytes the instruction touches. None if it does not complete."""
    model, armed = tracee.arch.triggers, [Trigger(kind, probe, 1) for probe in probes]
    tracee.write(tracee.DATA.start, b"\1\0\0\0" * (len(tracee.DATA) // 4))
    tracee.reset()
    tracee.set(**starting_registers(tracee), fctrl=0x37F, fstat=0, mxcsr=0x1F80)
    model.ptrace.program(tracee, [], armed)
    completed = tracee.step(code) == signal.SIGTRAP
    fired = model.ptrace.fired(tracee, range(len(armed)), None)
    model.ptrace.program(tracee, armed, [])
    return {probes[slot] for slot in fired} if completed else None


def covers(accesses, address):
    return any(access.address <= address < access.address + access.length for access in accesses)


def predict(tracee, code):
    before = starting_registers(tracee)
    return tracee.arch.instructions.accesses(
        code, tracee.CODE, lambda name: before[name] if name in before else tracee.get(name)
    )


def runnable(tracee, seed, count):
    """Random instructions that touch the data and complete, with their predicted accesses."""
    generator = random.Random(seed)
    while count:
        code = random_code(generator, tracee.arch.word_size == 8)
        # Under vector masks, the debug registers of some CPUs fire for unselected bytes too.
        if code.startswith(b"\xc4\xe2") and code[3] in VECTOR_MASKED:
            continue
        predicted = predict(tracee, code)
        if not predicted or any(access.address not in tracee.DATA for access in predicted):
            continue
        if observe(tracee, code, TriggerKind.WRITE, []) is not None:
            count -= 1
            yield code, predicted


def test_predictions_match_the_cpu_at_the_edges_of_each_access(tracee):
    skipped = set()
    for code, predicted in runnable(tracee, seed=1, count=600):
        writes = [access for access in predicted if access.writes]
        for start, length, _, _ in predicted:
            probes = [start - 1, start, start + length - 1, start + length]
            for kind, accesses in (TriggerKind.ACCESS, predicted), (TriggerKind.WRITE, writes):
                expected = {probe for probe in probes if covers(accesses, probe)}
                seen = observe(tracee, code, kind, probes)
                assert seen <= expected, code.hex()
                if seen != expected:
                    skipped.add(code.hex())
    # A CPU may leave out bytes that it does not need, such as the upper half of a shift count.
    assert len(skipped) < 12


def test_a_write_is_recognised_afterwards(tracee):
    instructions, checked = tracee.arch.instructions, 0
    for code, predicted in runnable(tracee, seed=2, count=600):
        pc = tracee.get(tracee.arch.pc.name)
        # Left out: jumps, unfinished repeats, and exchanges that may have lost their address.
        if pc - tracee.CODE not in range(1, len(code) + 1) or predicted[0][2:] == (True, True):
            continue
        before = b"\x90" * 15 + code[: pc - tracee.CODE]
        for access in (access for access in predicted if access.writes):
            span = range(access.address, access.address + 1)
            assert instructions.past_write(before, pc, tracee.get, span) == access, code.hex()
            checked += 1
    assert checked > 50


@pytest.mark.parametrize(
    "source",
    [
        "vmovdqu8 [edi]{k1}, zmm0",
        "vmovdqu16 [edi]{k1}, ymm0",
        "vmovupd [edi]{k1}, zmm0",
        "vmovss [edi]{k1}, xmm0",
        "vpmovusqw [edi]{k1}, zmm0",
        "vextracti32x8 [edi]{k1}, zmm0, 1",
        "vcompresspd [edi]{k1}, zmm0",
        "vpmaskmovd [edi], ymm1, ymm0",
        "maskmovdqu xmm0, xmm1",
    ],
)
def test_a_masked_store_changes_exactly_the_predicted_bytes(tracee, source):
    if "k1" not in tracee.registers:
        pytest.skip("this CPU has no AVX-512")
    bits, start = random.Random(source).getrandbits, tracee.DATA.start + 64
    code = tracee.assemble(source)
    for _ in range(10):
        tracee.set(k1=bits(64), xmm1=bits(128), ymm1h=bits(128))
        tracee.set(**{tracee.arch.sp.name[0] + "di": start})
        tracee.write(tracee.DATA.start, b"\xff" * 192)
        predicted = tracee.arch.instructions.accesses(code, tracee.CODE, tracee.get)
        tracee.step(code)
        after = tracee.read(tracee.DATA.start, 192)
        assert after == bytes(0 if covers(predicted, a) else 255 for a in tracee.DATA[:192])
