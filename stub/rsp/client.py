"""What one connected client has said and selected. Every handler is given this."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stub.rsp.syntax import BadPacket
from stub.targets.api.abilities import Points, Tracing
from stub.targets.api.requests import ALL, ANY, Launch, ThreadId
from stub.targets.api.stops import Stop
from stub.targets.api.target import File, Process, Target, Thread
from stub.targets.arch import Architecture
from stub.targets.tracing.frames import Frame

ANY_THREAD = ThreadId(ANY, ANY)


@dataclass(slots=True)
class ServerState:
    """The state that lasts from one client to the next."""

    # The program and arguments of the latest run, with the command line's other choices.
    launch: Launch
    disabled_packets: frozenset[str] = frozenset()
    no_kill: bool = False
    serves_again: bool = True  # after this client
    exit_requested: bool = False
    # gdb shows what a server at the end of its pipe prints, and must not show a notice twice.
    shares_console: bool = False


class SelectedFrame(NamedTuple):
    number: int
    frame: Frame
    arch: Architecture


class Download:
    """Reads encoded trace frames as one stream of bytes, which the client takes in pieces."""

    def __init__(self, frames: Iterator[bytes]) -> None:
        self._frames = frames
        self._pending = bytearray()
        self.offset = 0

    def read(self, offset: int, length: int) -> bytes:
        while True:
            skipped = min(offset - self.offset, len(self._pending))
            del self._pending[:skipped]
            self.offset += skipped
            if len(self._pending) >= length or not (frame := next(self._frames, b"")):
                return bytes(self._pending[:length])
            self._pending += frame


@dataclass(slots=True)
class TraceView:
    """The client's place in the trace experiment."""

    # While a frame is selected, it stands in for the process's registers and memory.
    frame: SelectedFrame | None = None
    unlisted_definitions: Iterator[bytes] = field(default_factory=lambda: iter(()))
    download: Download | None = None


@dataclass(slots=True)
class Dialect:
    """The variant of the protocol that the client has asked for."""

    features: frozenset[bytes] = frozenset()
    offers_xml: bool = False
    is_lldb: bool = False
    lldb_error_text: bool = False
    extended: bool = False
    acknowledges: bool = True

    @property
    def is_gdb(self) -> bool:
        return b"qRelocInsn+" in self.features


@dataclass(slots=True)
class Notifications:
    """The stops that are on their way to a client in non-stop mode."""

    enabled: bool = False
    # The stop that was sent last and is not yet acknowledged, and those that are to follow it.
    sent: Stop | None = None
    backlog: deque[Stop] = field(default_factory=deque)
    # The processes that were there when the client last resumed a thread.
    familiar: tuple[Process, ...] = ()
    # The processes whose end has been sent. The client may ask about one before it acts on that.
    ended: set[int] = field(default_factory=set)


class OpenFile(NamedTuple):
    file: File
    # The offset at which the latest read ended, and the most bytes that it could have returned.
    end: int = -1
    allowance: int = 0


@dataclass(slots=True)
class HostFiles:
    open: dict[int, OpenFile] = field(default_factory=dict)
    # The process whose view of the file system the client has selected.
    seen_by: int = 0


@dataclass(slots=True)
class Client:
    target: Target
    server: ServerState
    launch: Launch
    # Shows text in gdb's console at once. Call it only while a monitor command is running.
    print: Callable[[str], None]
    dialect: Dialect = field(default_factory=Dialect)
    hanging_up: bool = False
    # It has asked to detach from these processes, which could not be left just then.
    leaving: set[int] = field(default_factory=set)

    selected: ThreadId = ANY_THREAD  # for registers and memory
    selected_to_run: ThreadId = ANY_THREAD  # for the packets that predate vCont

    # A request without side effects that will probably come next.
    likely_next: bytes | None = None
    latest_stop: Stop | None = None
    lists_threads: bool = False
    resumed_since_mark: bool = False
    # In all-stop mode, this is true from a resume packet until its stop reply.
    waiting: bool = False
    notifications: Notifications = field(default_factory=Notifications)

    documents: dict[tuple[bytes, bytes], bytes] = field(default_factory=dict)
    unlisted_threads: list[ThreadId] = field(default_factory=list)
    files: HostFiles = field(default_factory=HostFiles)
    # Each thread's registers as the client has last read or written them, since its last resume.
    register_copies: dict[ThreadId, bytes] = field(default_factory=dict)
    trace: TraceView = field(default_factory=TraceView)

    @property
    def tracing(self) -> Tracing:
        if self.target.tracing is None:
            raise BadPacket("this target cannot be traced")
        return self.target.tracing

    def thread(self, pattern: ThreadId | None = None) -> Thread:
        pattern = pattern or self.selected
        if threads := self.target.threads(pattern):
            return threads[0]
        known = self.target.processes and pattern.tid > 0
        raise BadPacket(f"there is no thread {pattern.tid}" if known else "nothing is running")

    def process(self) -> Process:
        """The selected thread's process, even if that thread has exited."""
        if process := self.target.processes.get(self.selected.pid):
            return process
        if self.selected.pid in self.ended():
            raise BadPacket(f"process {self.selected.pid} has ended")
        return self.any_thread().process

    def ended(self) -> set[int]:
        """The processes that have ended, though the client may still take them to be there."""
        running = self.target.running
        pids = self.notifications.ended.union(running.ended_unheard() if running else ())
        return pids - self.target.processes.keys()

    def points(self) -> Points | None:
        """A process that has ended accepts points, or gdb would not resume and hear of its end."""
        if self.selected.pid not in self.target.processes and self.selected.pid in self.ended():
            return None
        return self.process().points

    def any_thread(self) -> Thread:
        threads, pid = self.target.threads, self.selected.pid
        found = threads(self.selected) or threads(ThreadId(pid, ALL))
        return found[0] if found else self.thread(ANY_THREAD)

    def reads_description_of(self, arch: Architecture) -> bool:
        return self.dialect.offers_xml or not arch.register_file.described_on_offer

    def list_threads(self) -> Sequence[Thread]:
        """gdb's `next` can stop many times, but lists the threads only at the stop it shows."""
        self.lists_threads = True
        self.mark_stop()
        return self.target.threads()

    def note_resume(self) -> None:
        if not self.lists_threads:  # this client cannot tell us which stops the user sees
            self.mark_stop()
        self.resumed_since_mark = True
        self.leaving.clear()
        self.register_copies.clear()

    def mark_stop(self) -> None:
        """Note that the user sees this stop, so `monitor perf` begins a new interval here."""
        if self.resumed_since_mark:
            self.resumed_since_mark = False
            for process in self.target.processes.values():
                if process.counting:
                    process.counting.mark_counts()

    def thread_text(self, thread: ThreadId) -> bytes:
        with_pid = b"multiprocess+" in self.dialect.features
        return b"p%x.%x" % thread if with_pid else b"%x" % thread.tid
