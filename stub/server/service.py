"""Starts the program, serves one client at a time, and cleans up at the end."""

import gc
import os
import signal
from contextlib import closing, suppress

import trio

from stub.diagnostics import announce_end, say, warn
from stub.rsp.client import ServerState
from stub.rsp.session import Session
from stub.server.access import Access
from stub.server.address import Address, SerialAddress, StdioAddress, TcpAddress, UnixAddress
from stub.server.console import Console
from stub.server.front import ENDING_SIGNALS, Front
from stub.server.leaving import Departures
from stub.server.link import Link, wait_and_advance, wait_while_sampling
from stub.server.listeners import listen_tcp, listen_unix
from stub.server.serial import SerialEndpoint
from stub.server.settings import Settings
from stub.server.socket_endpoint import SocketEndpoint
from stub.server.stdio import StdioEndpoint
from stub.server.transport import Connection, Endpoint, EndpointError, cancel_when_readable
from stub.targets import TargetError
from stub.targets.api.stops import ProcessEnded
from stub.targets.api.target import Target, refuse
from stub.targets.linux.options import Options
from stub.targets.linux.target import LinuxTarget

_Clients = trio.MemoryReceiveChannel[Connection]


def serve(settings: Settings, front: Front) -> int:
    """Return trapline's exit status, which does not depend on the program's."""
    try:
        console = Console(settings.forward_output)
        target = _open_target(settings, console, front)
        with closing(open_endpoint(settings.address, settings.access)) as endpoint:
            return trio.run(_Service(settings, target, endpoint, console).run, front)
    except (EndpointError, TargetError) as error:
        warn(str(error))
        say("Exiting")
        return 1


def open_endpoint(address: Address, access: Access) -> Endpoint:
    """Bind or open at once, or raise EndpointError. Call this before launching a program."""
    match address:
        case TcpAddress():
            listeners = listen_tcp(address)
            port = listeners[0].getsockname()[1]
            return SocketEndpoint(listeners, access, f"Listening on port {port}")
        case UnixAddress(path):
            listener, remove_file = listen_unix(path, access)
            return SocketEndpoint([listener], access, f"Listening on {path}", remove_file)
        case SerialAddress(device):
            return SerialEndpoint(device)
        case StdioAddress():
            return StdioEndpoint()


def _open_target(settings: Settings, console: Console, front: Front) -> Target:
    if settings.core:
        from stub.targets.core.target import CoreTarget

        return CoreTarget(*settings.core)
    options = Options(
        console.write,
        settings.disabled,
        terminal_owner=None if isinstance(settings.address, StdioAddress) else front.process_group,
        program_output_fd=console.program_fd,
    )
    return LinuxTarget(options)


class _Service:
    def __init__(
        self, settings: Settings, target: Target, endpoint: Endpoint, console: Console
    ) -> None:
        self._settings = settings
        self._target = target
        self._endpoint = endpoint
        self._console = console
        self._state = ServerState(settings.launch, settings.disabled_packets, settings.no_kill)
        self._state.serves_again = not (settings.once or endpoint.is_stdio)
        self._state.shares_console = endpoint.is_stdio
        self._departures = Departures(target)
        self._stays_without_processes = settings.multi
        self._first_child: int | None = None

    async def run(self, front: Front) -> int:
        status = 0
        wanted = [n for n in ENDING_SIGNALS if signal.getsignal(n) is not signal.SIG_IGN]
        with trio.open_signal_receiver(*wanted or [signal.SIGTERM]) as signals:
            try:
                gc.freeze()  # so that no collection walks all that has been imported
                self._start()
                async with trio.open_nursery() as nursery:
                    scope = nursery.cancel_scope
                    nursery.start_soon(self._serve_then_cancel, scope)
                    nursery.start_soon(cancel_when_readable, front.lifeline_fd, scope)
                    status = 128 + await anext(signals)
                    scope.cancel()
            finally:
                self._endpoint.close()
                with trio.CancelScope(shield=True):
                    await self._leave_processes()
                self._target.close()
        return status

    def _start(self) -> None:
        target, settings = self._target, self._settings
        if settings.attach:
            (target.starting or refuse(target, "attach")).attach(settings.attach)
        elif settings.launch.program:
            starting = target.starting or refuse(target, "start a program")
            self._first_child = starting.launch(settings.launch).thread.pid

    async def _serve_then_cancel(self, scope: trio.CancelScope) -> None:
        send, clients = trio.open_memory_channel[Connection](0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._endpoint.admit, send)
            await self._serve_clients(clients)
            self._endpoint.close()
            nursery.cancel_scope.cancel()
        await self._leave_processes()
        await self._outlast_first_child()
        scope.cancel()

    async def _serve_clients(self, clients: _Clients) -> None:
        self._endpoint.announce()
        while connection := await self._next_client(clients):
            with closing(connection):
                await self._serve(connection)
            if not self._state.serves_again or self._state.exit_requested or self._is_idle():
                return
            if self._target.running:
                self._target.running.forget_client()
            say("Remote side has terminated connection.  GDBserver will reopen the connection.")
            self._endpoint.announce()

    def _is_idle(self) -> bool:
        return not (self._target.processes or self._stays_without_processes)

    async def _next_client(self, clients: _Clients) -> Connection | None:
        connection = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._tend_processes, nursery.cancel_scope)
            connection = await clients.receive()
            nursery.cancel_scope.cancel()
        return connection

    async def _tend_processes(self, scope: trio.CancelScope) -> None:
        """Keep running processes going while no client is there. Cancel when none is left."""
        while True:
            self._tend()
            if self._is_idle():
                scope.cancel()
            await self._wait_for_work()

    def _tend(self) -> None:
        running = self._target.running
        self._departures.try_if_due()
        while running and (stop := running.next_stop()):
            if isinstance(stop, ProcessEnded):
                announce_end(stop.status, stop.signal)
        self._console.print_here(self._console.take())

    async def _wait_for_work(self) -> None:
        running = self._target.running
        sources = [running.wakeup_fd if running else None, self._console.read_fd]
        with trio.move_on_after(self._departures.seconds_to_wait):
            await wait_while_sampling(self._target, sources)

    async def _serve(self, connection: Connection) -> None:
        if self._settings.once:
            self._endpoint.close()
        connection.announce()
        self._departures.cancel()
        with closing(Session(self._target, self._state)) as session:
            await Link(connection, session, self._console).run()
            self._departures.add(session.client.leaving)
            self._stays_without_processes = session.client.dialect.extended

    async def _leave_processes(self) -> None:
        """Return when every process has been left, which for some can take a while."""
        processes, leaving = self._target.processes, self._departures.pids
        others = [pid for pid in processes if pid not in leaving]
        launched = [pid for pid in others if not processes[pid].attached]
        attached = [pid for pid in others if processes[pid].attached]
        for doing, pids in (("Killing", launched), ("Detaching", attached)):
            if pids:
                say(f"{doing} process(es): {' '.join(map(str, pids))}")
        for pid in launched:
            try:
                self._target.kill(pid)
            except Exception as error:  # whatever has gone wrong, the others must be left too
                if pid in processes:
                    warn(f"cannot leave process {pid} cleanly: {error!r}")
        self._departures.add(attached)
        self._departures.try_if_due()
        while leaving:
            self._tend()
            if leaving:
                await self._wait_for_work()

    async def _outlast_first_child(self) -> None:
        """Wait for a program that we launched and detached from, as it still uses our terminal."""
        if self._first_child is None or self._stays_without_processes or self._state.exit_requested:
            return
        with suppress(ChildProcessError):
            while not os.waitid(os.P_PID, self._first_child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                await wait_and_advance(self._target.running, [self._console.read_fd])
                self._console.print_here(self._console.take())
        self._console.print_here(self._console.take())
