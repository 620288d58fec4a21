"""DR0 to DR7, through the user area of a 64-bit tracer. It is the same for a 32-bit tracee."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from stub.targets.arch import triggers
from stub.targets.arch.registers import Register, RegisterValues
from stub.targets.arch.triggers import Trigger, TriggerKind, UserArea

_SLOTS = 4
_DR0 = 848  # offsetof(struct user, u_debugreg)
_DR6 = _DR0 + 6 * 8
_DR7 = _DR0 + 7 * 8
_RESUME_FLAG = 1 << 16  # in EFLAGS

_KIND_BITS = {TriggerKind.EXECUTE: 0, TriggerKind.WRITE: 1, TriggerKind.ACCESS: 3}
_LENGTH_BITS = {1: 0, 2: 1, 4: 3, 8: 2}


def trigger_model(word_size: int, flags: Register) -> triggers.TriggerModel:
    return triggers.TriggerModel(
        pools=(triggers.Pool(frozenset(TriggerKind), _SLOTS),),
        reach=partial(triggers.aligned_reach, word_size),
        ptrace=triggers.PtraceAccess(program, fired),
        perf_works=True,
        stops_before_access=False,
        set_resume_flag=partial(_set_resume_flag, flags),
    )


def program(area: UserArea, old: Sequence[Trigger], new: Sequence[Trigger]) -> None:
    """Write only the registers that change. If the kernel refuses one, `old` stays armed."""
    with ExitStack() as undo:
        for offset, before, after in _writes(old, new):
            if before != after:
                area.poke_user(offset, after)
                undo.callback(area.poke_user, offset, before or 0)
        undo.pop_all()


def fired(area: UserArea, armed: Sequence[Trigger], _: triggers.Cause) -> list[Trigger]:
    status = area.peek_user(_DR6) % (1 << _SLOTS)
    if status:
        area.poke_user(_DR6, 0)
    return [trigger for slot, trigger in enumerate(armed) if status >> slot & 1]


def _set_resume_flag(flags: Register, registers: RegisterValues, wanted: bool) -> None:
    """While this flag is set, the CPU ignores execute triggers. One instruction clears it."""
    old = registers.get(flags)
    new = old | _RESUME_FLAG if wanted else old & ~_RESUME_FLAG
    if new != old:
        registers.set(flags, new)


def _writes(old: Sequence[Trigger], new: Sequence[Trigger]) -> list[tuple[int, int | None, int]]:
    """List each register's offset, old value if known, and new value, in a safe order to write.

    After every write, the kernel checks that each slot's address is aligned for its length in
    DR7, even if the slot is disabled. A new address that is misaligned for the old length is
    written after DR7. That is safe: its length is shorter, and so suits the old address too.
    """
    early: list[tuple[int, int | None, int]] = []
    late: list[tuple[int, int | None, int]] = []
    for slot, trigger in enumerate(new):
        previous = old[slot] if slot < len(old) else None
        misaligned = previous and trigger.address % _length(previous)
        write = (_DR0 + 8 * slot, previous.address if previous else None, trigger.address)
        (late if misaligned else early).append(write)
    return [*early, (_DR7, _control(old), _control(new)), *late]


def _control(armed: Sequence[Trigger]) -> int:
    """The value of DR7. An unused slot gets length 1, and so accepts any address later."""
    control = 0
    for slot, trigger in enumerate(armed):
        condition = _KIND_BITS[trigger.kind] | _LENGTH_BITS[_length(trigger)] << 2
        control |= 1 << 2 * slot | condition << 16 + 4 * slot
    return control


def _length(trigger: Trigger) -> int:
    return 1 if trigger.kind is TriggerKind.EXECUTE else trigger.length
