"""Compiles the test of a filter, for any CPU. It stops the system calls that a rule picks out.

A test that faults on one of the call's pointers stops the thread too, which is always safe.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

from stub.targets.arch.pads.listing import Label
from stub.targets.arch.registers import Register
from stub.targets.bytecode.opcodes import Op
from stub.targets.pads import filter_tests as tests
from stub.targets.pads.filter_tests import ALWAYS, ENTRY, LIST_SIZE, NEVER, Rule, Test
from stub.targets.pads.frame import Frame

REGISTERS_NEEDED = 9
_WORD, _TAG_BITS = 8, 8
# A longer buffer counts as touching everything, so that no sum can wrap around.
_LENGTH_BITS = 40
# So does a longer array, which the kernel would refuse or cut short.
_COUNT_BITS = 11
_ADDRESS_SIZE = 128


class FilterCompiler:
    def __init__(self, frame: Frame, table: int) -> None:
        self._frame = frame
        self._emitter = frame.emitter
        self._listing = frame.emitter.listing
        self._table = table
        slots = frame.emitter.slots
        self._start, self._end, self._cursor, self._value, self._spare = slots[:5]
        self._entry, self._count, self._header, self._messages = slots[5:REGISTERS_NEEDED]

    def by_number(self, known: Mapping[int, Rule], stop: Label) -> None:
        """Find the call's rule by binary search. A number that has none is always stopped."""
        done = Label()
        labels = {rule: Label() for rule in known.values()} | {ALWAYS: stop, NEVER: done}
        numbers = range(max(known) + 2)
        runs = groupby(numbers, key=lambda number: labels[known.get(number, ALWAYS)])
        self._fetch_register(self._start, self._frame.arch.syscalls.number)
        self._search([(next(run), label) for label, run in runs])
        for rule, label in labels.items():
            if rule not in (ALWAYS, NEVER):
                self._listing.place(label)
                self.rule(rule, stop)
                self._listing.jump(done)
        self._listing.place(done)

    def _search(self, runs: Sequence[tuple[int, Label]]) -> None:
        if len(runs) == 1:
            self._listing.jump(runs[0][1])
            return
        middle, upper = len(runs) // 2, Label()
        self._emitter.move(self._value, self._start)
        self._emitter.apply(Op.LESS_UNSIGNED, self._value, runs[middle][0])
        self._emitter.branch(self._value, upper, if_zero=True)
        self._search(runs[:middle])
        self._listing.place(upper)
        self._search(runs[middle:])

    def rule(self, rule: Rule, stop: Label) -> None:
        for clause in rule:
            failed = Label()
            for test in clause[:-1]:
                self._test(test, passed := Label())
                self._listing.jump(failed)
                self._listing.place(passed)
            if clause:
                self._test(clause[-1], stop)
            else:
                self._listing.jump(stop)
            self._listing.place(failed)

    def _test(self, test: Test, yes: Label) -> None:
        """The code falls through if the answer is no."""
        emitter, value = self._emitter, self._value
        match test:
            case tests.IsOn(among):
                emitter.constant(value, self._table + among * LIST_SIZE)
                emitter.fetch(value, value, _WORD, _WORD)
                emitter.branch(value, yes, if_zero=False)
            case tests.Touches():
                self._touches(test, yes)
            case tests.PiecesTouch():
                self._pieces_touch(test, yes)
            case tests.MessagesTouch():
                self._messages_touch(test, yes)
            case tests.HasBits(argument, bits):
                self._argument(value, argument)
                emitter.apply(Op.BIT_AND, value, bits)
                emitter.branch(value, yes, if_zero=False)
            case tests.PointsAtSomeBits():
                self._points_at_some_bits(test, yes)
            case tests.IsAmong():
                self._is_among(test, yes)
            case tests.IsMarked():
                self._is_marked(test, yes)
            case tests.NamesPath():
                self._names_path(test, yes)

    def _fetch_register(self, target: int, register: Register) -> None:
        self._frame.read(target, self._frame.arch.register_file.registers.index(register))

    def _argument(self, target: int, place: int) -> None:
        self._fetch_register(target, self._frame.arch.syscalls.arguments[place])

    def _overlaps(self, among: int, yes: Label) -> None:
        """Look for the `end` bytes at `start` in a list."""
        emitter, value, again, no = self._emitter, self._value, Label(), Label()
        emitter.shift(Op.LSH, self._start, _TAG_BITS)
        emitter.shift(Op.RSH_UNSIGNED, self._start, _TAG_BITS)
        emitter.binary(Op.ADD, self._end, self._start)
        emitter.constant(self._cursor, self._table + among * LIST_SIZE)
        self._listing.place(again)
        emitter.fetch(value, self._cursor, _WORD, _WORD)
        emitter.branch(value, no, if_zero=True)
        emitter.move(self._spare, self._start)
        emitter.binary(Op.LESS_UNSIGNED, self._spare, value)
        emitter.fetch(value, self._cursor, 0, _WORD)
        emitter.apply(Op.ADD, self._cursor, ENTRY.size)
        emitter.branch(self._spare, again, if_zero=True)
        emitter.binary(Op.LESS_UNSIGNED, value, self._end)
        emitter.branch(value, yes, if_zero=False)
        self._listing.place(no)

    def _limit(self, count: int, yes: Label, bits: int = _LENGTH_BITS) -> None:
        self._emitter.move(self._value, count)
        self._emitter.shift(Op.RSH_UNSIGNED, self._value, bits)
        self._emitter.branch(self._value, yes, if_zero=False)

    def _touches(self, test: tests.Touches, yes: Label) -> None:
        self._argument(self._start, test.argument)
        if test.times is None:
            self._emitter.constant(self._end, test.size)
        else:
            self._argument(self._end, test.times)
            self._limit(self._end, yes)
            if test.size > 1:
                self._emitter.apply(Op.MUL, self._end, test.size)
            if test.more:
                self._emitter.apply(Op.ADD, self._end, test.more)
        self._overlaps(test.among, yes)

    def _pieces_touch(self, test: tests.PiecesTouch, yes: Label) -> None:
        self._argument(self._entry, test.argument)
        if test.count is None:
            self._argument(self._count, test.argument + 1)
        else:
            self._emitter.constant(self._count, test.count)
        self._each_piece(test.among, yes)

    def _each_piece(self, among: int, yes: Label) -> None:
        """Go through `count` structures from `entry` on."""
        emitter, again, done = self._emitter, Label(), Label()
        emitter.branch(self._entry, done, if_zero=True)
        self._limit(self._count, yes, _COUNT_BITS)
        self._listing.place(again)
        emitter.branch(self._count, done, if_zero=True)
        self._pair(self._entry, 0, among, yes)
        emitter.apply(Op.ADD, self._entry, 2 * _WORD)
        emitter.apply(Op.ADD, self._count, -1)
        self._listing.jump(again)
        self._listing.place(done)

    def _pair(self, base: int, offset: int, among: int, yes: Label, unit: int = 1) -> None:
        """Look up a buffer whose address and length lie side by side in memory."""
        self._emitter.fetch(self._start, base, offset, _WORD)
        self._emitter.fetch(self._end, base, offset + _WORD, _WORD)
        self._limit(self._end, yes)
        if unit > 1:
            self._emitter.apply(Op.MUL, self._end, unit)
        self._overlaps(among, yes)

    def _messages_touch(self, test: tests.MessagesTouch, yes: Label) -> None:
        emitter, again, done = self._emitter, Label(), Label()
        self._argument(self._header, test.argument)
        if test.times is None:
            emitter.constant(self._messages, 1)
        else:
            self._argument(self._messages, test.times)
            self._limit(self._messages, yes, _COUNT_BITS)
        self._listing.place(again)
        emitter.branch(self._messages, done, if_zero=True)
        self._message_touches(test.among, yes)
        emitter.apply(Op.ADD, self._header, tests.MESSAGE_SIZE)
        emitter.apply(Op.ADD, self._messages, -1)
        self._listing.jump(again)
        self._listing.place(done)

    def _message_touches(self, among: int, yes: Label) -> None:
        emitter, header = self._emitter, self._header
        emitter.move(self._start, header)
        emitter.constant(self._end, tests.MESSAGE_SIZE)
        self._overlaps(among, yes)
        emitter.fetch(self._start, header, 0, _WORD)
        emitter.constant(self._end, _ADDRESS_SIZE)
        self._overlaps(among, yes)
        self._pair(header, 2 * _WORD, among, yes, unit=2 * _WORD)
        self._pair(header, 4 * _WORD, among, yes)
        emitter.fetch(self._entry, header, 2 * _WORD, _WORD)
        emitter.fetch(self._count, header, 3 * _WORD, _WORD)
        self._each_piece(among, yes)

    def _if_equal(self, register: int, values: Sequence[int], label: Label) -> None:
        for each in values:
            self._emitter.move(self._value, register)
            self._emitter.apply(Op.BIT_XOR, self._value, each)
            self._emitter.branch(self._value, label, if_zero=True)

    def _keep_low_bits(self, register: int, bits: int) -> None:
        self._emitter.shift(Op.LSH, register, 64 - bits)
        self._emitter.shift(Op.RSH_UNSIGNED, register, 64 - bits)

    def _is_among(self, test: tests.IsAmong, yes: Label) -> None:
        no = Label()
        self._argument(self._start, test.argument)
        self._keep_low_bits(self._start, 32)
        self._if_equal(self._start, test.values, yes if test.wanted else no)
        if not test.wanted:
            self._listing.jump(yes)
        self._listing.place(no)

    def _points_at_some_bits(self, test: tests.PointsAtSomeBits, yes: Label) -> None:
        word, no = self._start, Label()
        self._argument(word, test.argument)
        self._emitter.fetch(word, word, 0, _WORD)
        self._emitter.apply(Op.BIT_AND, word, test.bits)
        self._if_equal(word, (0, test.bits), no)
        self._listing.jump(yes)
        self._listing.place(no)

    def _is_marked(self, test: tests.IsMarked, yes: Label) -> None:
        emitter, value = self._emitter, self._value
        self._argument(value, test.argument)
        emitter.apply(Op.BIT_AND, value, tests.MARKS - 1)
        emitter.apply(Op.ADD, value, self._table + test.marks_at)
        emitter.fetch(value, value, 0, 1)
        emitter.branch(value, yes, if_zero=False)

    def _names_path(self, test: tests.NamesPath, yes: Label) -> None:
        """`end` gathers the latest bytes. A string is read no further than its end."""
        emitter, latest, again, ended = self._emitter, self._end, Label(), Label()
        self._argument(self._cursor, test.argument)
        emitter.constant(latest, 0)
        self._listing.place(again)
        if test.head:  # Only at the fourth byte are all the higher ones still zero.
            self._if_equal(latest, [int.from_bytes(test.head, "big")], yes)
        emitter.fetch(self._spare, self._cursor, 0, 1)
        emitter.branch(self._spare, ended, if_zero=True)
        emitter.shift(Op.LSH, latest, 8)
        emitter.binary(Op.BIT_OR, latest, self._spare)
        emitter.apply(Op.ADD, self._cursor, 1)
        self._listing.jump(again)
        self._listing.place(ended)
        self._keep_low_bits(latest, 24)
        self._if_equal(latest, [int.from_bytes(tail, "big") for tail in test.tails], yes)
