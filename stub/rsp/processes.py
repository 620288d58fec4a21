"""Starting, attaching to, leaving and killing processes."""

import os
import shlex
from binascii import hexlify
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from stub.diagnostics import notify, say, warn
from stub.rsp.client import ANY_THREAD, Client
from stub.rsp.stop_replies import stop_reply
from stub.rsp.syntax import OK, BadPacket, flag, hex_string, process_id
from stub.targets import CallUnfinished, TargetError
from stub.targets.api.abilities import Starting
from stub.targets.api.requests import ALL, Action, Motion, ThreadId
from stub.targets.api.stops import Signalled, Stop
from stub.targets.api.target import Process, Target, refuse


def _named(client: Client, text: bytes) -> Process:
    if not text:
        return client.process()
    pid = process_id(text)
    if pid in client.target.processes:
        return client.target.processes[pid]
    if b"multiprocess+" in client.dialect.features:
        raise BadPacket(f"process {pid} is not being debugged")
    return client.process()  # without multiprocess support, gdb invents the pid


def _forget_if_ended(client: Client, text: bytes) -> bool:
    """A process may be killed at any time. The client can still leave it, and hears no more."""
    ended = client.ended()
    if text and b"multiprocess+" in client.dialect.features:
        ended &= {process_id(text)}
    elif client.target.processes:
        return False
    for pid in ended:
        if client.target.running:
            client.target.running.forget_endings(pid)
    return bool(ended)


def is_attached(client: Client, arguments: bytes) -> bytes:
    return b"1" if _named(client, arguments).attached else b"0"


@contextmanager
def _starting(target: Target, doing: str) -> Iterator[Starting]:
    """A failure is also printed here, because gdb 13 does not show the text of the reply."""
    try:
        yield target.starting or refuse(target, doing)
    except TargetError as error:
        warn(str(error))
        raise


def _launch(client: Client, program: bytes, arguments: tuple[bytes, ...] | bytes) -> Stop:
    server = client.server
    program = program or server.launch.program
    if not program:
        raise BadPacket("no program has been named: use 'set remote exec-file'")
    server.launch = replace(server.launch, program=program, arguments=arguments)
    with _starting(client.target, "start a program") as starting:
        stop = starting.launch(replace(client.launch, program=program, arguments=arguments))
    client.selected = stop.thread
    return stop


def run(client: Client, arguments: bytes) -> bytes:
    program, *words = map(hex_string, arguments.split(b";"))
    as_text = b"single-inf-arg+" in client.dialect.features
    return stop_reply(client, _launch(client, program, b" ".join(words) if as_text else (*words,)))


def restart(client: Client, _: bytes) -> None:
    """This packet has no reply: the client asks with `?`."""
    _kill_all(client)
    try:
        _launch(client, b"", client.server.launch.arguments)
    except (BadPacket, TargetError) as error:
        warn(f"cannot restart: {error}")


def attach(client: Client, arguments: bytes) -> bytes:
    target, pid = client.target, process_id(arguments)
    with _starting(target, "attach") as starting:
        stop = starting.attach(pid)
    client.selected = stop.thread
    if not target.policy.non_stop:
        return stop_reply(client, stop)
    # The client takes every thread to be running until it is told otherwise.
    _let_run(client, stop.thread.pid, stop.thread)
    client.notifications.backlog.append(Signalled(stop.thread, 0))
    client.notifications.enabled = True
    return OK


def _let_run(client: Client, pid: int, *excluded: ThreadId) -> None:
    if client.target.running:
        client.target.running.resume([Action(ThreadId(pid, ALL), Motion.CONTINUE)], excluded)


def _leave(client: Client, pid: int, kill: bool) -> None:
    if kill:
        client.target.kill(pid)
    else:
        say(f"Detaching from process {pid}")
        client.target.detach(pid)
    if client.selected.pid == pid:
        client.selected = ANY_THREAD
    client.selected_to_run = ANY_THREAD


def detach(client: Client, arguments: bytes) -> bytes:
    if _forget_if_ended(client, text := arguments.removeprefix(b";")):
        return OK
    pid = _named(client, text).pid
    if _trace_goes_on(client, pid):
        say(f"Disconnected tracing is on, so process {pid} stays attached")
        _let_run(client, pid)
        client.hanging_up = True
        return OK
    try:
        _leave(client, pid, kill=False)
    except TargetError as error:
        client.leaving.add(pid)
        if client.dialect.extended or not isinstance(error, CallUnfinished):
            notify(str(error))  # gdb 13 does not show the text of the reply
            raise
        client.hanging_up = True  # we detach as soon as the call has returned
    return OK


def _trace_goes_on(client: Client, pid: int) -> bool:
    tracing = client.target.tracing
    if tracing is None or not client.server.serves_again:
        return False
    return tracing.experiment.outlasts_client and tracing.is_running_in(pid)


def _kill(client: Client, process: Process) -> None:
    _leave(client, process.pid, kill=not (process.attached and client.server.no_kill))


def _kill_all(client: Client) -> None:
    while client.target.processes:
        _kill(client, next(iter(client.target.processes.values())))
    _forget_if_ended(client, b"")


def kill_one(client: Client, arguments: bytes) -> bytes:
    if not _forget_if_ended(client, arguments):
        _kill(client, _named(client, arguments))
    return OK


def kill_all(client: Client, _: bytes) -> bytes | None:
    """gdb expects no reply. lldb waits for one."""
    _kill_all(client)
    client.hanging_up = not client.dialect.extended
    return b"X09" if client.dialect.is_lldb else None


def program_and_arguments(client: Client, _: bytes) -> bytes:
    launch = client.server.launch
    text = launch.arguments
    if not isinstance(text, bytes):
        text = os.fsencode(shlex.join(map(os.fsdecode, text)))
    return b"S;%b;%b;" % (hexlify(launch.program), hexlify(text)) if launch.program else b"U"


def set_randomization_off(client: Client, arguments: bytes) -> bytes:
    client.launch = replace(client.launch, randomize=not flag(arguments))
    return OK


def set_shell(client: Client, arguments: bytes) -> bytes:
    client.launch = replace(client.launch, use_shell=flag(arguments))
    return OK


def set_directory(client: Client, arguments: bytes) -> bytes:
    client.launch = replace(client.launch, directory=hex_string(arguments) or None)
    return OK


def reset_environment(client: Client, _: bytes) -> bytes:
    client.launch = replace(client.launch, environment={})
    return OK


def _change_environment(client: Client, name: bytes, value: bytes | None) -> bytes:
    client.launch = replace(client.launch, environment={**client.launch.environment, name: value})
    return OK


def set_variable(client: Client, arguments: bytes) -> bytes:
    name, equals, value = hex_string(arguments).partition(b"=")
    if not (name and equals):
        raise BadPacket("expected NAME=VALUE")
    return _change_environment(client, name, value)


def unset_variable(client: Client, arguments: bytes) -> bytes:
    return _change_environment(client, hex_string(arguments), None)
