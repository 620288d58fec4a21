"""Sleepers get their turn however fast or slow the clock runs beside the resumes."""

from types import SimpleNamespace

import pytest

from stub.targets.linux.control import sleepers


class Thread:
    def __init__(self, asleep):
        self.restarts = SimpleNamespace(was_asleep=asleep)
        self.tracee = SimpleNamespace(signals=SimpleNamespace(owed=[]))
        self.unreported = ()


@pytest.mark.parametrize(("seconds_a_step", "most_steps"), [(0, 300), (1, 31)])
def test_sleepers_become_overdue(monkeypatch, seconds_a_step, most_steps):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(sleepers, "time", clock)
    policy, busy, asleep = sleepers.Sleepers(), Thread(False), [Thread(True) for _ in range(100)]
    policy.note_wake(len(asleep), started=clock.now - 1)
    overdue = []
    for _ in range(most_steps):
        clock.now += seconds_a_step
        assert policy.hold_back([busy, *asleep]) == [busy]
        policy.note_resume(others_run=True)
        overdue.append(not policy.deadline)
        assert policy.release() == asleep
    assert overdue[-1] and not overdue[0]
