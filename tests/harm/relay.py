"""Stands between gdb and trapline, and hangs up on both at a chosen packet."""

import re
import select
import socket
import threading
from contextlib import suppress

from tests.rig.machine import TIMEOUT

_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)


class Relay:
    def __init__(self, server):
        self.behind = server
        self.packets = []  # what gdb has sent since `cut_after`
        self.has_cut = False
        self._last = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(TIMEOUT)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._run, daemon=True).start()

    def close(self):
        self._listener.close()

    def cut_after(self, pattern, forward, skipped=0):
        """Hang up at a packet that matches, or with `forward` once it has had its reply."""
        self.packets, self._last = [], (re.compile(pattern), forward, skipped)

    def _run(self):
        with suppress(OSError):
            client = self._listener.accept()[0]
            with client, socket.create_connection(("127.0.0.1", self.behind.port)) as server:
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                self._copy(client, server)

    def _copy(self, client, server):
        unsent, is_last = b"", False
        while True:
            source = select.select([client, server], [], [])[0][0]
            if not (data := source.recv(1 << 16)):
                return
            if source is server:
                client.sendall(data)
                continue
            unsent += data
            found = _PACKET.search(unsent)
            if b"$" in unsent and not found:
                continue
            if found and self._last:
                pattern, forward, skipped = self._last
                text = found[1].decode("latin-1")
                earlier = list(filter(pattern.match, self.packets))
                is_chosen = bool(pattern.match(text)) and len(earlier) == skipped
                if is_last or (is_chosen and not forward):
                    self.has_cut = True
                    return
                self.packets.append(text)
                is_last = is_chosen
            server.sendall(unsent)
            unsent = b""
