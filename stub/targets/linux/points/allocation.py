"""Shares out one address space's hardware triggers among the points that need them most."""

from collections.abc import Callable

from stub.targets.api.requests import Point, PointKind
from stub.targets.arch.triggers import Pool, Trigger, TriggerKind, TriggerModel
from stub.targets.linux.options import Options
from stub.targets.linux.points.record import Record
from stub.targets.linux.tracee.triggers import capacity, perf_sets_them

_WATCH_TRIGGERS = {
    PointKind.WRITE: TriggerKind.WRITE,
    PointKind.READ: TriggerKind.ACCESS,
    PointKind.ACCESS: TriggerKind.ACCESS,
}


class TriggerAllocator:
    """`evict` is told of a point that must lose its triggers, and must `release` them."""

    def __init__(
        self, model: TriggerModel, options: Options, evict: Callable[[Record, str], None]
    ) -> None:
        self._model = model
        self._evict = evict
        self.owners: dict[Trigger, list[Record]] = {}
        self.use_options(options)

    def use_options(self, options: Options) -> None:
        self._enabled, self._use_perf = options.hardware, options.perf
        self._capacity = capacity(self._model, options.perf) if options.hardware else {}

    def take(self, record: Record, by_force: bool) -> tuple[Trigger, ...]:
        """Return triggers for a point if they are free or, `by_force`, less needed by others."""
        pool = self._pool_of(record.point)
        taken, slots = self._taken(pool), self._capacity.get(pool, 0)
        may_fit = len(taken) < slots or (by_force and slots > 0)
        wanted = self._wanted_for(record.point) if may_fit else None
        if wanted is None:
            return ()
        shortfall = len({*taken, *wanted}) - slots
        if shortfall > 0:
            needs = {t: max(each.need for each in self.owners[t]) for t in taken if t not in wanted}
            spare = sorted((t for t in needs if needs[t] < record.need), key=needs.__getitem__)
            if not by_force or len(spare) < shortfall:
                return ()
            for trigger in spare[:shortfall]:
                for loser in list(self.owners.get(trigger, ())):
                    self._evict(loser, "a needier point took its trigger")
        for trigger in wanted:
            self.owners.setdefault(trigger, []).append(record)
        return tuple(wanted)

    def uses_perf(self) -> bool:
        return perf_sets_them(self._model, self._use_perf)

    def release(self, owner: Record, triggers: tuple[Trigger, ...]) -> None:
        for trigger in triggers:
            self.owners[trigger].remove(owner)
            if not self.owners[trigger]:
                del self.owners[trigger]

    def shrink(self, reason: str) -> None:
        """Do with one trigger less, because the kernel has fewer to give than it seemed."""
        owners = (owner for owners in self.owners.values() for owner in owners)
        loser = min(owners, key=lambda owner: owner.need)
        pool = self._pool_of(loser.point)
        self._capacity[pool] = len(self._taken(pool)) - 1
        self._evict(loser, reason)

    def why_none_for(self, point: Point) -> str:
        if not self._enabled:
            return "hardware triggers are disabled"
        if not self._capacity[self._pool_of(point)]:
            return "no hardware triggers are available"
        if self._wanted_for(point) is None:
            return "too large for the hardware triggers"
        return "too few hardware triggers are free"

    def _wanted_for(self, point: Point) -> list[Trigger] | None:
        kind, address, length = point
        if kind.is_watch:
            return self._model.triggers_for(_WATCH_TRIGGERS[kind], address, length)
        return [Trigger(TriggerKind.EXECUTE, address, 1)]

    def _pool_of(self, point: Point) -> Pool:
        return self._model.pool(_WATCH_TRIGGERS.get(point.kind, TriggerKind.EXECUTE))

    def _taken(self, pool: Pool) -> list[Trigger]:
        return [trigger for trigger in self.owners if trigger.kind in pool.kinds]
