"""One client's conversation: bytes in, bytes out, and no I/O."""

import re
from binascii import hexlify
from collections.abc import Callable

from stub.diagnostics import notices, remote_log
from stub.rsp import execution, host_io, table
from stub.rsp.client import Client, ServerState
from stub.rsp.framing import Decoder, Mark, escape, frame
from stub.rsp.stop_replies import stop_reply
from stub.rsp.syntax import UNSUPPORTED, BadPacket
from stub.targets import TargetError
from stub.targets.api.requests import Policy
from stub.targets.api.stops import Stop
from stub.targets.api.target import Target

# A name is one character, or a word and the separator that ends it.
_NAME = re.compile(rb"(qSearch:memory|qThreadStopInfo|[qQv][^:;,]*)[:;,]?|(.)", re.DOTALL)
_CONSOLE_PIECE = 4096
_LOGGED = 512


class Session:
    def __init__(self, target: Target, server: ServerState) -> None:
        self.client = Client(target, server, server.launch, self._print)
        # The link replaces this to send output at once. By default, it goes out with the reply.
        self.send_ahead: Callable[[bytes], None] = self._hold
        self._ahead = b""
        self.feed = (decoder := Decoder()).feed
        self._decoder = decoder
        self._target = target
        self._dialect = self.client.dialect
        self._packets = table.available(self.client)
        self._packets_in_frame = self._packets | table.IN_TRACE_FRAME
        self._last_sent = b""
        self._unconfirmed: Stop | None = None  # the client has said nothing since this was sent
        self._prepared: tuple[bytes, bytes] | None = None
        target.policy.become(Policy(execs=True))

    def answer_next(self) -> bytes | None:
        """Return the answer to the client's next packet or mark, or None if there is no more."""
        item = self._decoder.next()
        if isinstance(item, bytes):
            self._unconfirmed = None
            if not self._last_sent and item.startswith(b"qSupported"):
                self._decoder.drop_repeats(item)
            self._ahead = b"+" if self._dialect.acknowledges else b""
            reply = self._answer(item)
            return self._ahead + reply
        if item is Mark.INTERRUPT:
            execution.interrupt(self.client, b"")
        elif item is Mark.NAK and self._dialect.acknowledges:
            return self._last_sent
        elif item is Mark.CORRUPT and self._dialect.acknowledges:
            return b"-"
        elif item in (Mark.CORRUPT, Mark.OVERSIZED):
            cause = "its checksum is wrong" if item is Mark.CORRUPT else "it is over PacketSize"
            reply = self._error(f"the packet was dropped: {cause}", as_text=False)
            return (b"+" if self._dialect.acknowledges else b"") + self._packet(reply)
        return None if item is None else b""

    def _answer(self, payload: bytes) -> bytes:
        if self._prepared:
            (expected, framed), self._prepared = self._prepared, None
            if payload == expected:
                self._last_sent = framed
                return framed
        self.client.likely_next = None
        remote_log.debug("<- %.*r", _LOGGED, payload)
        found = _NAME.match(payload)
        name, arguments = (found[1] or found[2], payload[found.end() :]) if found else (b"", b"")
        entry = (self._packets_in_frame if self.client.trace.frame else self._packets).get(name)
        try:
            reply = entry.handler(self.client, arguments) if entry else UNSUPPORTED
        except (BadPacket, TargetError) as error:
            reply = self._error(str(error), entry is not None and entry.shows_errors)
        return b"" if reply is None else self._packet(reply)

    def read_ahead(self) -> None:
        """Make the next reply of a long read while the client is parsing the last."""
        if (payload := self.client.likely_next) and not self._prepared:
            last_sent = self._last_sent
            self._prepared, self._last_sent = (payload, self._answer(payload)), last_sent

    def _print(self, text: str) -> None:
        ahead, self._ahead = self._ahead, b""
        self.send_ahead(ahead + self.console_output(text.encode(errors="replace")))

    def _hold(self, data: bytes) -> None:
        self._ahead = data

    def _error(self, message: str, as_text: bool) -> bytes:
        remote_log.debug("error: %s", message)
        text = " ".join(message.split()).encode(errors="replace")
        if self._dialect.lldb_error_text:
            return b"E01;" + hexlify(text)
        if b"error-message+" in self._dialect.features or (as_text and not self._dialect.is_lldb):
            return b"E." + escape(text)
        return b"E01"

    def _packet(self, payload: bytes) -> bytes:
        remote_log.debug("-> %.*r", _LOGGED, payload)
        self._last_sent = frame(payload)
        return self._last_sent

    def console_output(self, text: bytes) -> bytes:
        """Make `O` packets. Send them only to a waiting client, or gdb takes them for a reply."""
        starts = range(0, len(text), _CONSOLE_PIECE)
        return b"".join(self._packet(b"O" + hexlify(text[i : i + _CONSOLE_PIECE])) for i in starts)

    def poll(self) -> bytes:
        """Let the target do what is due, and return any stop that the client should now hear."""
        client, running, pending = self.client, self._target.running, self.client.notifications
        if client.waiting:
            stop = running.next_stop() if running else None
            news = self._take_notices() if notices else b""
            if stop:
                client.waiting, self._unconfirmed = False, stop
                news += self._packet(stop_reply(client, stop))
            return news
        if self._target.policy.non_stop and pending.enabled and not pending.sent:
            if stop := execution.take_notification(client):
                notification = b"Stop:" + stop_reply(client, stop)
                remote_log.debug("-> %%%r", notification)
                return frame(notification, b"%")
        elif running:
            running.advance()
        return b""

    def _take_notices(self) -> bytes:
        text = "" if self.client.server.shares_console else "".join(notices)
        notices.clear()
        return self.console_output(text.encode(errors="replace"))

    def take_back_unheard_stop(self) -> None:
        """Resume after a stop that a dead link never delivered, as the client left it running."""
        if stop := self._unconfirmed or self.client.notifications.sent:
            execution.undo_stop(self.client, stop)

    def close(self) -> None:
        host_io.close_all(self.client)
