"""Carries one session's bytes, and wakes it when the target has news.

An `await` costs more than a whole packet, so the link answers in synchronous bursts, and
leaves it to trio to wait when the client and the target have both gone quiet.
"""

import errno
import math
import os
import select
import time
from collections.abc import Iterable, Sequence

import trio

from stub.diagnostics import event_loop_log
from stub.rsp.session import Session
from stub.server.console import Console
from stub.server.transport import Connection, cancel_when_readable
from stub.targets.api.abilities import Running
from stub.targets.api.target import Target

_LONGEST_BURST = 0.05
# Going through trio takes as long as many packets, so on a slow machine a short wait would not do.
_QUIET_MILLISECONDS = 40
# Waking a sleeping process takes longer than gdb does to send its next packet.
_SPIN_SECONDS = 0.0005 if len(os.sched_getaffinity(0)) > 1 else 0
# If a yield loses the CPU for this long, the machine is busy, so we stop spinning for a while.
_CROWDED_SECONDS, _CROWDED_BACK_OFF = 0.001, 30
_READ_SIZE = 1 << 16
_SILENCE = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH)
# The time between samples grows as a run goes on, so each covers about the same share of it.
_FIRST_SAMPLE_SECONDS, _SAMPLE_GROWTH, _LAST_SAMPLE_SECONDS = 0.01, 1.05, 1.0
# On a slow machine they are further apart, so that they take only this share of a CPU.
_SAMPLING_SHARE = 0.02


async def wait_for_any(readable: Iterable[int | None], writable: int | None = None) -> None:
    async with trio.open_nursery() as nursery:
        for fd in readable:
            if fd is not None:
                nursery.start_soon(cancel_when_readable, fd, nursery.cancel_scope)
        if writable is not None:
            await trio.lowlevel.wait_writable(writable)
            nursery.cancel_scope.cancel()
        await trio.sleep_forever()  # there may be nothing to wait for


async def wait_and_advance(
    running: Running | None, readable: Iterable[int | None], writable: int | None = None
) -> None:
    """Like `wait_for_any`, but also wake for the target, and let it do the work that is due."""
    await wait_for_any([running.wakeup_fd if running else None, *readable], writable)
    if running:
        running.advance()


async def wait_while_sampling(target: Target, readable: Sequence[int | None]) -> None:
    """Like `wait_for_any`, and use the idle time to see what running threads wait for."""
    delay = _FIRST_SAMPLE_SECONDS
    while True:
        began = time.process_time()
        with trio.move_on_after(delay):
            return await wait_for_any(readable)
        running = target.timing and target.timing.sample_waits()
        affordable = (time.process_time() - began) / _SAMPLING_SHARE
        delay = max(min(delay * _SAMPLE_GROWTH, _LAST_SAMPLE_SECONDS), affordable)
        delay = delay if running else math.inf


class Link:
    def __init__(self, connection: Connection, session: Session, console: Console) -> None:
        self._read_fd, self._write_fd = connection.read_fd, connection.write_fd
        self._session = session
        session.send_ahead = self._send
        self._client = session.client
        self._running = session.client.target.running
        wakeup_fd = self._running.wakeup_fd if self._running else None
        self._console = console
        self._sources = [fd for fd in (self._read_fd, wakeup_fd, console.read_fd) if fd is not None]
        self._poller = select.poll()
        for fd in self._sources:
            self._poller.register(fd, select.POLLIN)
        # While this holds anything, nothing more is read, so a stalled client costs no memory.
        self._unsent = memoryview(b"")
        self._broken = False
        self._crowded_until = 0.0

    async def run(self) -> None:
        """Return when the client has gone, or is to be hung up on."""
        while not self._broken:
            if self._unsent:
                await wait_and_advance(self._running, [], self._write_fd)
                self._flush()
                self._answer()
            elif self._is_over():
                return
            elif self._burst():
                await trio.lowlevel.checkpoint()
            else:
                event_loop_log.debug("waiting")
                await wait_while_sampling(self._client.target, self._sources)

    def _is_over(self) -> bool:
        return self._broken or self._client.hanging_up or self._client.server.exit_requested

    def _burst(self) -> bool:
        """Serve events for a while without awaiting. Return False if they stopped coming."""
        deadline = time.monotonic() + _LONGEST_BURST
        while not (self._unsent or self._is_over()) and (now := time.monotonic()) < deadline:
            events = self._wait_briefly(now)
            if not events:
                return False
            for fd, _ in events:
                if fd == self._read_fd:
                    self._receive()
                elif not self._unsent:
                    self._report()
        return True

    def _wait_briefly(self, now: float) -> list[tuple[int, int]]:
        poll = self._poller.poll
        until = now + _SPIN_SECONDS if now > self._crowded_until else now
        while now < until:
            if events := poll(0):
                return events
            os.sched_yield()
            before, now = now, time.monotonic()
            if now - before > _CROWDED_SECONDS:
                self._crowded_until = now + _CROWDED_BACK_OFF * (now - before)
        return poll(_QUIET_MILLISECONDS)

    def _receive(self) -> None:
        try:
            data = os.read(self._read_fd, _READ_SIZE)
        except BlockingIOError:
            return
        except OSError as error:
            data = b""
            if error.errno in _SILENCE:
                self._session.take_back_unheard_stop()
        self._broken = not data
        self._session.feed(data)
        self._answer()

    def _answer(self) -> None:
        session, client = self._session, self._client
        while not self._unsent and (reply := session.answer_next()) is not None:
            if reply:
                self._send(reply)
            if self._is_over():
                return
        if client.likely_next:
            session.read_ahead()
        if not self._unsent and (client.waiting or client.target.policy.non_stop):
            self._report()

    def _report(self) -> None:
        could_print = self._client.waiting
        news = self._session.poll()
        if output := self._console.take():
            if could_print:
                news = self._session.console_output(output) + news
            else:
                self._console.print_here(output)
        if news:
            self._send(news)

    def _send(self, data: bytes) -> None:
        self._unsent = memoryview(bytes(self._unsent) + data if self._unsent else data)
        self._flush()

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._write_fd, self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self._broken = True
