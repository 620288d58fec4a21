"""Resuming and interrupting threads, and asking why they stopped."""

from collections import deque
from functools import lru_cache

from stub.rsp.client import Client
from stub.rsp.signals import parse_signal, parse_signal_set
from stub.rsp.stop_replies import stop_reply
from stub.rsp.syntax import OK, BadPacket, flag, number, number_list, numbers, shown, thread_id
from stub.targets.api.requests import EVERY_THREAD, Action, Motion, ThreadId
from stub.targets.api.stops import Signalled, Spawned, Stop
from stub.targets.api.target import refuse

_MOTIONS = {b"c": Motion.CONTINUE, b"s": Motion.STEP, b"t": Motion.STOP}
_EVERY_SYSCALL = range(1 << 32)
# gdb repeats a few short packets at every stop, so we cache the parsing of those up to this length.
_CACHED_LENGTH = 256


def list_actions(client: Client, _: bytes) -> bytes:
    return b"vCont;c;C;t" if "vConts" in client.server.disabled_packets else b"vCont;c;C;t;s;S;r"


def _parse_action(text: bytes) -> Action:
    verb, colon, target = text.partition(b":")
    threads = thread_id(target) if colon else EVERY_THREAD
    letter, operand = verb[:1], verb[1:]
    if letter in _MOTIONS and not operand:
        return Action(threads, _MOTIONS[letter])
    if letter in (b"C", b"S"):
        return Action(threads, _MOTIONS[letter.lower()], parse_signal(operand))
    if letter == b"r":
        return Action(threads, Motion.STEP, step_range=range(*numbers(operand, 2)))
    raise BadPacket(f"unknown vCont action {shown(verb)}")


_parse_usual_action = lru_cache(maxsize=256)(_parse_action)
_parse_usual_signals = lru_cache(maxsize=16)(parse_signal_set)


def resume(client: Client, arguments: bytes) -> bytes | None:
    parse = _parse_usual_action if len(arguments) < _CACHED_LENGTH else _parse_action
    return _resume(client, [parse(text) for text in arguments.split(b";")])


def _resume(client: Client, actions: list[Action]) -> bytes | None:
    client.note_resume()
    target, running, non_stop = client.target, client.target.running, client.target.policy.non_stop
    if not (non_stop or target.processes or (running and running.has_news_to_come())):
        raise BadPacket("nothing is running")
    if running:
        running.resume(actions, _unseen_threads(client) if non_stop else ())
    elif any(action.motion is not Motion.STOP for action in actions):
        refuse(target, "run the program")
    if non_stop:
        client.notifications.enabled = True
        client.notifications.familiar = tuple(target.processes.values())
        return OK
    client.waiting = True
    return None


def _unseen_threads(client: Client) -> list[ThreadId]:
    """The client has yet to hear that these threads have stopped, so it cannot mean them."""
    unseen = [stop for stop in (client.notifications.sent, *client.notifications.backlog) if stop]
    children = [stop.child for stop in unseen if isinstance(stop, Spawned)]
    return [stop.thread for stop in unseen] + children


def resume_selected(letter: bytes, client: Client, arguments: bytes) -> bytes | None:
    signal, _, address = arguments.partition(b";") if letter.isupper() else (b"0", b"", arguments)
    alone = client.selected_to_run.tid > 0
    thread = client.thread(client.selected_to_run) if alone else client.any_thread()
    actions = [Action(thread.id, _MOTIONS[letter.lower()], parse_signal(signal))]
    if address:
        arch = thread.process.arch
        pc = number(address) % (1 << 8 * arch.pc.size)
        writing = thread.writing or refuse(client.target, "write registers")
        writing.write_registers([(arch.pc, pc.to_bytes(arch.pc.size, arch.byte_order))])
    return _resume(client, actions if alone else [*actions, Action(EVERY_THREAD, Motion.CONTINUE)])


def interrupt(client: Client, _: bytes) -> bytes:
    if client.target.running:
        client.target.running.interrupt()
    return OK


def why_stopped(client: Client, _: bytes) -> bytes | None:
    target = client.target
    stops = target.standing_stops()
    client.waiting = False
    if target.policy.non_stop:
        client.notifications.enabled = True
        client.notifications.backlog = deque(stops)
        return next_notification(client, b"")
    if stops:
        return stop_reply(client, stops[0])
    if target.running and target.running.has_news_to_come():  # the last process is on its way out
        return _resume(client, [])
    return b"W00"


def take_notification(client: Client) -> Stop | None:
    pending, running = client.notifications, client.target.running
    if pending.backlog:
        pending.sent = pending.backlog.popleft()
    else:
        pending.sent = running.next_stop() if running else None
    return pending.sent


def next_notification(client: Client, _: bytes) -> bytes:
    stop = take_notification(client) if client.target.policy.non_stop else None
    return stop_reply(client, stop) if stop else OK


def undo_stop(client: Client, stop: Stop) -> None:
    policy = client.target.policy
    signal = stop.signal if isinstance(stop, Signalled) else 0
    if policy.program_signals and signal not in policy.program_signals:
        signal = 0
    actions = [Action(stop.thread, Motion.CONTINUE, signal)]
    if not policy.non_stop:
        actions.append(Action(EVERY_THREAD, Motion.CONTINUE))
    elif isinstance(stop, Spawned):
        actions.append(Action(stop.child, Motion.CONTINUE))
    if client.target.running:
        client.target.running.resume(actions)


def pass_signals(client: Client, arguments: bytes) -> bytes:
    parse = _parse_usual_signals if len(arguments) < _CACHED_LENGTH else parse_signal_set
    client.target.policy.passed_signals = parse(arguments)
    return OK


def set_program_signals(client: Client, arguments: bytes) -> bytes:
    client.target.policy.program_signals = parse_signal_set(arguments)
    return OK


def catch_syscalls(client: Client, arguments: bytes) -> bytes:
    enabled, _, listed = arguments.partition(b";")
    wanted = frozenset(number_list(listed)) or _EVERY_SYSCALL
    points, is_on = client.points(), flag(enabled)
    if points:
        points.catch_syscalls(wanted if is_on else None)
    return OK
