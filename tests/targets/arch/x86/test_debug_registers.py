import random
from types import SimpleNamespace

import pytest

from stub.targets.arch.triggers import Trigger, TriggerKind


def fired_slots(tracee):
    return tracee.arch.triggers.ptrace.fired(tracee, range(4), None)


def test_the_kernel_accepts_every_change_in_the_fewest_writes(tracee):
    generator, model, old = random.Random(1), tracee.arch.triggers, []
    lengths = [length for length in (8, 4, 2, 1) if length <= tracee.arch.word_size]
    for _ in range(500):
        new = []
        for _ in range(generator.randint(0, model.pools[0].slots)):
            kind = generator.choice(list(TriggerKind))
            length = 1 if kind is TriggerKind.EXECUTE else generator.choice(lengths)
            new.append(Trigger(kind, tracee.DATA.start + length * generator.randrange(4), length))
        tracee.pokes = 0
        model.ptrace.program(tracee, old, new)
        kept = sum(a.address == b.address for a, b in zip(old, new, strict=False))
        reshaped = [(t.kind, t.length) for t in old] != [(t.kind, t.length) for t in new]
        assert tracee.pokes == len(new) - kept + reshaped
        old = new


def test_each_kind_fires_once(tracee):
    model, data = tracee.arch.triggers, tracee.DATA.start
    armed = [Trigger(TriggerKind.WRITE, data, 4), Trigger(TriggerKind.ACCESS, data + 2, 2)]
    model.ptrace.program(tracee, [], armed)
    for source, slots in [
        (f"mov al, [{data + 3}]", [1]),
        (f"mov [{data + 3}], al", [0, 1]),
        (f"mov [{data + 1}], al", [0]),
        (f"mov [{data + 4}], al", []),
    ]:
        tracee.run(source)
        assert fired_slots(tracee) == slots
        assert fired_slots(tracee) == []


def test_the_resume_flag_passes_an_execute_trigger(tracee):
    model = tracee.arch.triggers
    registers = SimpleNamespace(
        get=lambda register: tracee.get(register.name),
        set=lambda register, value: tracee.set(**{register.name: value}),
    )
    model.ptrace.program(tracee, [], [Trigger(TriggerKind.EXECUTE, tracee.CODE, 1)])
    tracee.run("nop")
    assert (fired_slots(tracee), tracee.get(tracee.arch.pc.name)) == ([0], tracee.CODE)
    model.set_passing(registers, True)
    tracee.run("nop")
    assert (fired_slots(tracee), tracee.get(tracee.arch.pc.name)) == ([], tracee.CODE + 1)


def test_a_refused_change_leaves_the_old_triggers(tracee):
    model, data = tracee.arch.triggers, tracee.DATA.start
    old = [Trigger(TriggerKind.WRITE, data, 4)]
    model.ptrace.program(tracee, [], old)
    in_kernel = Trigger(TriggerKind.WRITE, 0xFFFF_FFFF_8100_0000, 1)
    with pytest.raises(OSError, match="Invalid argument"):
        model.ptrace.program(tracee, old, [Trigger(TriggerKind.WRITE, data + 8, 4), in_kernel])
    tracee.run(f"mov [{data}], al")
    assert fired_slots(tracee) == [0]
