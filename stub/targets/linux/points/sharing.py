"""Shares out one address space's hardware triggers among the points that need them most."""

from collections.abc import Callable

from stub.targets.api.requests import PointKind
from stub.targets.arch.triggers import Pool, Trigger, TriggerKind, TriggerModel
from stub.targets.linux.options import Options
from stub.targets.linux.points import triggers
from stub.targets.linux.points.records import Record

_WATCH_TRIGGERS = {
    PointKind.WRITE: TriggerKind.WRITE,
    PointKind.READ: TriggerKind.ACCESS,
    PointKind.ACCESS: TriggerKind.ACCESS,
}


class TriggerShare:
    def __init__(
        self, model: TriggerModel, options: Options, evict: Callable[[Record, str], None]
    ) -> None:
        self._model = model
        self._enabled = options.hardware
        self._capacity = triggers.capacity(model, options)
        self._evict = evict
        self.owners: dict[Trigger, list[Record]] = {}

    def take(self, record: Record, by_force: bool) -> bool:
        """Give a record its triggers, if they are free or, `by_force`, less needed by others."""
        pool = self._pool_of(record)
        if record.hook or record.agent or not self._capacity[pool]:
            return False
        taken, capacity = self._taken(pool), self._capacity[pool]
        wanted = self._wanted_by(record) if len(taken) < capacity or by_force else None
        if wanted is None:
            return False
        shortfall = len({*taken, *wanted}) - capacity
        if shortfall > 0:
            needs = {t: max(map(need, self.owners[t])) for t in taken if t not in wanted}
            spare = sorted((t for t in needs if needs[t] < need(record)), key=needs.__getitem__)
            if not by_force or len(spare) < shortfall:
                return False
            for trigger in spare[:shortfall]:
                for loser in list(self.owners.get(trigger, ())):
                    self._evict(loser, "a needier point took its trigger")
        for trigger in wanted:
            self.owners.setdefault(trigger, []).append(record)
        record.triggers = tuple(wanted)
        return True

    def give_up(self, record: Record) -> None:
        for trigger in record.triggers:
            self.owners[trigger].remove(record)
            if not self.owners[trigger]:
                del self.owners[trigger]
        record.triggers = ()

    def shrink(self, reason: str) -> None:
        """The kernel has fewer triggers to give than it seemed."""
        loser = min((record for owners in self.owners.values() for record in owners), key=need)
        pool = self._pool_of(loser)
        self._capacity[pool] = len(self._taken(pool)) - 1
        self._evict(loser, reason)

    def why_none_for(self, record: Record) -> str:
        if record.hook:
            return "gdb's own, in the loader or libc"
        if not self._enabled:
            return "hardware triggers are disabled"
        if not self._capacity[self._pool_of(record)]:
            return "no hardware triggers are available"
        if self._wanted_by(record) is None:
            return "too large for the hardware triggers"
        return "too few hardware triggers are free"

    def _wanted_by(self, record: Record) -> list[Trigger] | None:
        kind, address, length = record.point
        if kind.is_watch:
            return self._model.cover(_WATCH_TRIGGERS[kind], address, length)
        return [Trigger(TriggerKind.EXECUTE, address, 1)]

    def _pool_of(self, record: Record) -> Pool:
        return self._model.pool(_WATCH_TRIGGERS.get(record.point.kind, TriggerKind.EXECUTE))

    def _taken(self, pool: Pool) -> list[Trigger]:
        return [trigger for trigger in self.owners if trigger.kind in pool.kinds]


def need(record: Record) -> int:
    """How badly a point needs a trigger. A trap is as fast as one, and a guard is not."""
    if not record.inserted:
        return 0
    return 1 if record.can_be_trap else 2
