import struct
from unittest.mock import Mock

import pytest

from stub.targets.arch.aarch64.debug_registers import fired, program, trigger_model
from stub.targets.arch.instructions import Access
from stub.targets.arch.triggers import Cause, Trigger, TriggerKind

WRITE, ACCESS, EXECUTE = TriggerKind
PC = 0x400000
ARMED = [Trigger(EXECUTE, PC, 1), Trigger(WRITE, 0x1003, 3), Trigger(ACCESS, 0x1018, 8)]


def written(old, new):
    area = Mock()
    program(area, old, new)
    calls = (call.args for call in area.write_regset.call_args_list)
    return {note: list(struct.iter_unpack("<QI4x", block[8:])) for note, block in calls}


def test_any_run_within_a_doubleword_takes_one_slot():
    model = trigger_model(6, 2)
    assert model.triggers_for(WRITE, 0x1001, 10) == [(WRITE, 0x1001, 7), (WRITE, 0x1008, 3)]
    assert model.triggers_for(WRITE, 0x1001, 16) is None
    assert trigger_model(0, 0).triggers_for(WRITE, 0x1000, 1) is None


def test_slots_select_their_bytes():
    assert written([], ARMED) == {0x402: [(PC, 0x1E5)], 0x403: [(0x1000, 0x715), (0x1018, 0x1FFD)]}


def test_only_a_changed_pool_is_written():
    assert written(ARMED, ARMED[::2]) == {0x403: [(0x1018, 0x1FFD), (0, 0)]}


def test_a_breakpoint_inside_an_instruction_never_fires():
    assert written([], [Trigger(EXECUTE, PC + 2, 1)]) == {0x402: [(0, 0)]}


@pytest.mark.parametrize(
    ("cause", "accesses", "expected"),
    [
        ((PC, 4, PC), None, [0]),
        ((PC, 2, PC), None, []),  # the end of a step
        ((PC, 4, 0x1000), [Access(0x1000, 32, False, True)], [1, 2]),
        ((PC, 4, 0x1000), [Access(0x1000, 32, True, False)], [2]),
        ((PC, 4, 0x1006), [Access(0x1006, 32, False, True)], [2]),
        ((PC, 4, 0x1010), None, [2]),
        ((PC, 4, 0xAB << 56 | 0x1004), None, [1]),
    ],
)
def test_which_triggers_have_fired(cause, accesses, expected):
    assert fired(None, ARMED, Cause(*cause, lambda: accesses)) == [ARMED[n] for n in expected]
