"""Compare a server's results with the baseline, and print how it did."""

from collections import Counter

from .baseline import Baseline
from .matching import without
from .misses import KnownMiss, reason_for
from .suite import Result, Test

PASS_MARK = 99  # per cent
GIVE_UP_AFTER = 3  # files in a row that time out with nothing matched


class Score:
    def __init__(self, baseline: Baseline, known: list[KnownMiss]) -> None:
        self.baseline = baseline
        self.known = known
        self.results: Baseline = {}
        self.matched = Counter[str]()
        self.wanted = Counter[str]()
        self.unexplained = 0
        self.stalled = 0

    @property
    def keeps_hanging(self) -> bool:
        return self.stalled >= GIVE_UP_AFTER

    @property
    def passed(self) -> bool:
        good, total = self.matched.total(), self.wanted.total()
        return good > 0 and 100 * good >= PASS_MARK * total and not self.unexplained

    def add(self, test: Test, result: Result | None) -> None:
        """Count and print one file. The result is None for a file that was not run."""
        free = self.baseline[test.key]["free"]
        expected = without(self.baseline[test.key]["passes"], free)
        self.wanted[test.group] += len(expected)
        if result is None:
            self.unexplained += len(expected)
            print(f"{test.file}: 0 of {len(expected)}, not run: the server keeps hanging")
            return
        self.results[test.key] = {"passes": result.passes, "free": free}
        missing = without(expected, without(result.passes, free))
        count = len(expected) - len(missing)
        self.matched[test.group] += count
        self.stalled = self.stalled + 1 if result.timed_out and not count else 0
        note = ", timed out" if result.timed_out else ""
        print(f"{test.file}: {count} of {len(expected)} in {result.seconds:.1f}s{note}", flush=True)
        for assertion in missing:
            self.add_miss(test, assertion)

    def add_miss(self, test: Test, assertion: str) -> None:
        reason = reason_for(self.known, test.file, assertion)
        self.unexplained += reason is None
        note = f"known: {reason}" if reason else "UNEXPLAINED"
        print(f"    missing: {assertion}  [{note}]", flush=True)

    def print_totals(self) -> None:
        for group, total in self.wanted.items():
            print(f"{group}: {self.matched[group]} of {total}")
        good, total = self.matched.total(), self.wanted.total()
        if good < total:
            print(
                f"misses: {total - good - self.unexplained} known, {self.unexplained} unexplained"
            )
        print(f"matched {good} of {total} ({1000 * good // max(total, 1) / 10}%)")
