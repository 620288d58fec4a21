"""Starting, pausing and waiting for traced threads. It collects statuses and acts on none."""

import os
import select
import signal
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from stub.diagnostics import threads_log
from stub.targets.linux import libc, procfs, ptrace
from stub.targets.linux.ptrace import ThreadGone
from stub.targets.linux.status import ENDINGS, Event, Status, decode
from stub.targets.linux.thread import NO_CALL, LinuxThread, Place

_WALL = 0x40000000
_PLACES = {Event.SIGNAL: Place.SIGNAL, Event.PAUSE: Place.PAUSE}


class Tracer:
    def __init__(self) -> None:
        self.wakeup_fd = libc.signal_descriptor(signal.SIGCHLD)
        self.threads: dict[int, LinuxThread] = {}
        self.running: set[LinuxThread] = set()
        # A thread that is in here must not be started.
        self.unhandled: deque[tuple[LinuxThread, Status]] = deque()
        # A child can stop before its parent has told us of it.
        self._early: dict[int, Status] = {}

    def add(self, thread: LinuxThread) -> None:
        """Take on a thread that has just been traced, and has yet to report a stop."""
        self.threads[thread.tid] = thread
        self.expect_status(thread)
        if early := self._early.pop(thread.tid, None):
            self._record(thread.tid, early)
        elif not self._is_ours(thread.tid):  # it was killed, and reaped as a stranger
            self._record(thread.tid, Status(Event.KILLED, signal.SIGKILL))

    def first_to_stop(self, tids: list[int]) -> int | None:
        """Wait until one of these threads, which have yet to be added, has stopped."""
        for tid in tids:
            while tid not in self._early and self._is_ours(tid):
                if not self._poll(tid):  # by id first, as in `pause`
                    self.wait_for_any()
            if tid in self._early:
                return tid
        return None

    def strangers(self) -> list[int]:
        """Processes that we can wait for and have not added: new children, and those let go."""
        pids = procfs.process_ids()
        return [pid for pid in pids if pid not in self.threads and self._is_ours(pid)]

    @staticmethod
    def _is_ours(tid: int) -> bool:
        try:
            os.waitid(os.P_PID, tid, _WALL | os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    def remove(self, thread: LinuxThread) -> None:
        thread.gone = True
        self.running.discard(thread)
        if self.threads.get(thread.tid) is thread:
            del self.threads[thread.tid]

    def expect_status(self, thread: LinuxThread) -> None:
        if not thread.gone:
            thread.running = True
            self.running.add(thread)

    def run(self, thread: LinuxThread, request: int, signal_number: int = 0) -> None:
        thread.release_registers()
        ptrace.request(request, thread.tid, 0, signal_number)
        if request != ptrace.SYSCALL:
            thread.place = Place.PAUSE  # so that its next system call stop reads as an entry
        thread.running = True
        self.running.add(thread)
        thread.clock.held += time.monotonic() - thread.clock.stopped_at

    def run_and_wait(self, thread: LinuxThread, request: int) -> Status:
        """Run a thread to its next stop, which is the caller's to deal with."""
        self.run(thread, request)
        return self.take_status(thread)

    def take_status(self, thread: LinuxThread) -> Status:
        self.wait(thread)
        for index in range(len(self.unhandled) - 1, -1, -1):
            owner, status = self.unhandled[index]
            if owner is thread and not thread.gone:
                del self.unhandled[index]
                return status
        raise ThreadGone(thread.tid)

    def wait(self, thread: LinuxThread) -> None:
        while thread.running:
            self.wait_for_any()

    def wait_for_any(self) -> None:
        # Waiting for one thread alone can deadlock: an exec or an exit waits for the others.
        tid, status = os.waitpid(-1, _WALL)
        self._record(tid, decode(status))

    def collect(self) -> None:
        """Take every status that is ready."""
        try:
            os.read(self.wakeup_fd, 128)
        except BlockingIOError:
            return
        while self._poll(-1):
            pass

    def collect_until(self, deadline: float) -> bool:
        """Wait for a status and take it. Return False if the time is up instead."""
        left = deadline - time.monotonic()
        if left <= 0 or not select.select([self.wakeup_fd], [], [], left)[0]:
            return False
        self.collect()
        return True

    def interrupt(self, thread: LinuxThread) -> None:
        # After a first interrupt, the kernel may already have forgotten the call.
        seen, thread.interrupted = thread.interrupted or thread.leashed, True
        if thread.process.arch.syscalls.rewinds_before_stop and not seen:
            thread.blocked_in = thread.call_in_progress()
        with suppress(ThreadGone):
            ptrace.request(ptrace.INTERRUPT, thread.tid)

    def pause(self, threads: Iterable[LinuxThread]) -> None:
        """Stop threads without a signal. One that waits in vfork cannot stop, nor run code."""
        waiting = [t for t in threads if t.running and not t.vfork_child]
        for thread in waiting:
            if not (thread.newborn or thread.just_seized):  # those stop by themselves
                self.interrupt(thread)
        while waiting:
            # Asking by id takes constant time, and asking for any thread does not.
            left = [t for t in waiting if t.running and not self._poll(t.tid)]
            if len(left) == len(waiting):
                self.wait_for_any()
            waiting = left

    def _poll(self, wanted: int) -> bool:
        try:
            tid, status = os.waitpid(wanted, _WALL | os.WNOHANG)
        except ChildProcessError:
            return False
        if tid:
            self._record(tid, decode(status))
        return tid != 0

    def _record(self, tid: int, status: Status) -> None:
        threads_log.debug("%d: %s", tid, status)
        thread = self.threads.get(tid)
        if thread is None:
            self._record_stranger(tid, status)
            return
        self._mark_stopped(thread)
        event = status.event
        if event is Event.SYSCALL:
            inside = thread.place in (Place.ENTRY, Place.MIDWAY)
            thread.place = Place.EXIT if inside else Place.ENTRY
        elif event in ENDINGS:
            status = self._record_ending(thread, status)
        else:
            thread.place = _PLACES.get(event, Place.MIDWAY)
            if event is Event.EXEC:
                status = self._record_exec(thread)
        self.unhandled.append((thread, status))

    def _mark_stopped(self, thread: LinuxThread) -> None:
        thread.just_seized = False
        thread.running, thread.clock.stopped_at = False, time.monotonic()
        self.running.discard(thread)

    def _record_stranger(self, tid: int, status: Status) -> None:
        if status.event is Event.EXITING:
            _let_exit(tid)
        elif status.event in ENDINGS:  # an orphan, or a child that was let go
            self._early.pop(tid, None)
        else:
            self._early[tid] = status

    def _record_ending(self, thread: LinuxThread, status: Status) -> Status:
        thread.gone = True
        if status.event is not Event.EXITING:
            del self.threads[thread.tid]
            return status
        call = thread.call_in_progress() if len(thread.process.threads) > 1 else NO_CALL
        _let_exit(thread.tid)
        return Status(Event.EXITING, call.arguments[0] & 0xFF if call.name == "exit" else -1)

    def _record_exec(self, leader: LinuxThread) -> Status:
        """The leader and the caller are both gone. A new thread has the leader's id."""
        former = leader.tid
        with suppress(ThreadGone):
            former = ptrace.event_message(leader.tid)
        leader.gone = True
        if former != leader.tid and (caller := self.threads.get(former)):
            self._mark_stopped(caller)
            self.remove(caller)
        return Status(Event.EXEC, former)


def _let_exit(tid: int) -> None:
    """At once, for an exec in another thread may be waiting for this one to end."""
    with suppress(ThreadGone):
        ptrace.request(ptrace.CONT, tid)
