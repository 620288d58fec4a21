"""Run a slice of one module of CPython's test suite, and write down how each case ends.

The system's Python runs this file, so it imports nothing of the project's.
Its arguments are the module, which slice, how many slices, and the patterns of cases to leave out.
"""

import importlib
import os
import sys
import unittest
from fnmatch import fnmatchcase


class Journal(unittest.TestResult):
    """Lines go out unbuffered, so that a crash loses none and a forked child repeats none."""

    def __init__(self):
        super().__init__()
        self._file = os.open("journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def note(self, *words):
        os.write(self._file, " ".join(map(str, words)).encode() + b"\n")

    def _tallies(self):
        return {
            "error": len(self.errors),
            "failure": len(self.failures) + len(self.unexpectedSuccesses),
            "skipped": len(self.skipped),
        }

    def startTest(self, test):
        super().startTest(test)
        self._before = self._tallies()
        self.note("start", test.id())

    def stopTest(self, test):
        grown = [name for name, count in self._tallies().items() if count > self._before[name]]
        self.note("result", test.id(), "+".join(grown) or "passed")
        for case, trace in self.errors + self.failures:
            if getattr(case, "test_case", case) is test:
                self.note("trace", test.id(), repr(trace))
        super().stopTest(test)


def flattened(suite):
    for each in suite:
        yield from flattened(each) if isinstance(each, unittest.TestSuite) else [each]


def main(module, index, slices, *left_out):
    support = importlib.import_module("test.support")
    support.use_resources, support.verbose = [], 0  # There are no huge files and no internet.
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    cases = list(flattened(suite))[int(index) :: int(slices)]
    cases = [case for case in cases if not any(fnmatchcase(case.id(), p) for p in left_out)]
    journal = Journal()
    journal.note("cases", len(cases))
    unittest.TestSuite(cases).run(journal)
    journal.note("result", "(end)", "reached")


if __name__ == "__main__":
    main(*sys.argv[1:])
