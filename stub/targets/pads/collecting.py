"""The work of a tracepoint's pad: to write frames to a ring, as one transaction.

The pad takes the ring's lock, backs up each cell that it may change, and commits by unlocking.
A thread that stops before then is rolled back, cells and all, so no frame is torn or made twice.
After a fault, on a full ring, or on the last pass, the pad traps and the stub does the work.
"""

from collections.abc import Mapping, Sequence

from stub.targets.arch.pads import NoPad, Transaction
from stub.targets.arch.pads.listing import Label
from stub.targets.bytecode.decode import Program, decode
from stub.targets.bytecode.opcodes import RECORDING, VARIABLES, Op
from stub.targets.pads.conditions import ConditionCompiler
from stub.targets.pads.frame import Frame
from stub.targets.pads.recorder import Recorder
from stub.targets.tracing.frames import WORD
from stub.targets.tracing.plans import FILL, FRAME_UNIT, FRAMES, GATE, LIMIT, Plan, Task

# This takes a fraction of a millisecond. A lock held longer has a holder that is not running.
_SPINS = 1 << 18


class _ActionCompiler(ConditionCompiler):
    """Adds the opcodes that only a tracepoint has to the compiler."""

    recorder: Recorder
    variables: Mapping[int, int]

    def _compute(self, op: Op, operand: int) -> None:
        recorder = self.recorder
        if op is Op.GETV:
            recorder.read_cell(self._push(), self.variables[operand])
        elif op is Op.SETV:
            recorder.write_cell(self._register(-1), self.variables[operand])
        elif op is Op.TRACEV:
            recorder.variable(operand, self.variables[operand])
        elif op in (Op.TRACE_QUICK, Op.TRACE16):
            recorder.memory(self._register(-1), operand)
        elif op in (Op.TRACE, Op.TRACENZ):
            if (length := self._stack.pop()) is None:
                raise NoPad("an action collects a length that varies")
            (recorder.memory if op is Op.TRACE else recorder.string)(self._pop(), length)
        else:
            super()._compute(op, operand)


class Collecting:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        codes = (code for task in plan.tasks for code in (task.condition, *task.expressions))
        self.programs: Sequence[Program] = [_program(code) for code in codes if code]
        if any(_uses(task.condition, RECORDING) for task in plan.tasks):
            raise NoPad("the condition collects data")

    def compile(self, frame: Frame, stop: Label) -> None:
        self._frame, self._emitter, self._listing = frame, frame.emitter, frame.emitter.listing
        self._recorder = Recorder(frame)
        tasks, finished = list(self._plan.tasks), Label()
        if len(tasks) == 1 and not _uses(tasks[0].condition, VARIABLES):
            self._test(tasks[0].condition, finished, stop)  # a false condition takes no lock
            tasks[0] = tasks[0]._replace(condition=b"")
        self._lock(stop)
        abort = self._begin()
        for task in tasks:
            self._run(task, abort)
        self._unlock()
        self._listing.place(finished)

    def _compiler(self, stop: Label) -> ConditionCompiler:
        compiler = _ActionCompiler(self._frame, stop)
        compiler.recorder, compiler.variables = self._recorder, dict(self._plan.variables)
        return compiler

    def _test(self, condition: bytes, if_false: Label, stop: Label) -> None:
        if condition:
            if_true = Label()
            self._compiler(stop).compile(_program(condition), if_true)
            self._listing.jump(if_false)
            self._listing.place(if_true)

    def _within(self, transaction: Transaction | None) -> None:
        self._listing.origin = self._listing.origin._replace(transaction=transaction)

    def _lock(self, stop: Label) -> None:
        """Take the lock, then check the gate. The stub does the reverse, so both cannot enter."""
        emitter, recorder, lock = self._emitter, self._recorder, self._plan.ring
        pointer, spins, busy = recorder.pointer, recorder.count, recorder.start
        again, locked = Label(), Label()
        emitter.constant(spins, _SPINS)
        self._listing.place(again)
        recorder.add(spins, -1)
        emitter.branch(spins, stop, if_zero=True)
        emitter.constant(pointer, lock)
        for offset in (0, GATE):
            emitter.fetch(busy, pointer, offset, WORD)
            emitter.branch(busy, again, if_zero=False)
        emitter.constant(busy, 1)
        self._within(Transaction(lock, unless=emitter.name(busy)))
        emitter.try_lock(busy, pointer)
        emitter.branch(busy, again, if_zero=False)
        self._within(Transaction(lock))
        emitter.fetch(busy, pointer, GATE, WORD)
        emitter.branch(busy, locked, if_zero=True)
        self._unlock()
        self._listing.jump(again)
        self._listing.place(locked)
        self._within(Transaction(lock))

    def _unlock(self) -> None:
        emitter, pointer = self._emitter, self._recorder.pointer
        emitter.constant(pointer, self._plan.ring)
        emitter.constant(emitter.temporary, 0)
        emitter.publish(emitter.temporary, pointer)
        self._within(None)

    def _begin(self) -> Label:
        """Back up the cells. Return the label of a trap that abandons the transaction."""
        plan, listing, emitter = self._plan, self._listing, self._emitter
        tallies = (cell for task in plan.tasks for cell in (task.hits, task.usage))
        cells = (plan.ring + FILL, *tallies, *(cell for _, cell in plan.variables))
        for cell in cells:
            self._recorder.read_cell(emitter.temporary, cell)
            emitter.store(emitter.temporary, self._recorder.pointer, WORD, WORD)
        self._within(Transaction(plan.ring, cells))
        abort, begun = Label(), Label()
        self._listing.jump(begun)
        listing.place(abort)
        listing.emit(self._frame.arch.trap)
        self._listing.jump(abort)  # x86 reports a trap with the PC here
        listing.place(begun)
        return abort

    def _run(self, task: Task, abort: Label) -> None:
        recorder, skip, size = self._recorder, Label(), Label()
        self._test(task.condition, skip, abort)
        if task.pass_count:
            recorder.read_cell(recorder.count, task.hits)
            self._emitter.apply(Op.LESS_UNSIGNED, recorder.count, task.pass_count - 1)
            self._emitter.branch(recorder.count, abort, if_zero=True)
        # The most that the frame can take is known only once its code is written.
        self._listing.jump(size)
        self._listing.place(roomy := Label())
        self._write_frame(task, abort)
        self._listing.jump(skip)
        self._listing.place(size)
        self._find_room(recorder.most, abort)
        self._listing.jump(roomy)
        self._listing.place(skip)

    def _find_room(self, size: int, abort: Label) -> None:
        emitter, recorder, ring = self._emitter, self._recorder, self._plan.ring
        recorder.read_cell(recorder.start, ring + FILL)
        self._emitter.apply(Op.BIT_AND, recorder.start, FRAME_UNIT - 1)
        recorder.read_cell(recorder.count, ring + LIMIT)
        emitter.binary(Op.SUB, recorder.count, recorder.start)
        self._emitter.apply(Op.LESS_SIGNED, recorder.count, size)
        emitter.branch(recorder.count, abort, if_zero=False)
        recorder.add(recorder.start, ring + FRAMES)

    def _write_frame(self, task: Task, abort: Label) -> None:
        recorder = self._recorder
        recorder.begin_frame(task.number)
        if task.registers:
            recorder.registers()
        for code in task.expressions:
            self._compiler(abort).compile(_program(code), if_true=None)
        size = recorder.end_frame()
        recorder.add_to_cell(size, task.usage)
        recorder.add(size, FRAME_UNIT)
        recorder.add_to_cell(size, self._plan.ring + FILL)
        self._emitter.constant(size, 1)
        recorder.add_to_cell(size, task.hits)


def _program(code: bytes) -> Program:
    return decode(code, tracing=True)


def _uses(code: bytes, ops: Sequence[Op]) -> bool:
    return bool(code) and any(each.op in ops for each in _program(code).instructions)
