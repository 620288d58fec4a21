"""usage: there.py PORT COMMAND...

Run a command on the board whose agent is at PORT, as if it were this process: it has the same
pid, environment, streams, signals and status. agent.c describes the frames.
"""

import os
import queue
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress

HEADER = struct.Struct("<cI")
FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
FORWARDED += (signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT)

# Unlike a lock, this is safe to use from a signal handler.
outgoing: queue.SimpleQueue[tuple[bytes, bytes]] = queue.SimpleQueue()


def request(command: list[str]) -> bytes:
    with open("/proc/self/environ", "rb") as file:
        variables = file.read().split(b"\0")[:-1]
    words = map(os.fsencode, [str(os.getpid()), os.getcwd(), str(len(command)), *command])
    # The host's shell is not on the board.
    kept = [variable for variable in variables if not variable.startswith(b"SHELL=")]
    return b"".join(word + b"\0" for word in (*words, *kept))


def send_frames(connection: socket.socket) -> None:
    with suppress(OSError):
        while True:
            kind, body = outgoing.get()
            connection.sendall(HEADER.pack(kind, len(body)) + body)


def read_input() -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            outgoing.put((b"0", data))
    outgoing.put((b"0", b""))


def end_like(status: int) -> None:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


def relay(connection: socket.socket) -> None:
    frames, streams = connection.makefile("rb"), {b"1", b"2"}
    ended = False
    while (streams or not ended) and (header := frames.read(HEADER.size)):
        kind, length = HEADER.unpack(header)
        body = frames.read(length)
        if kind == b"x":
            ended = True
            # A child of ours carries on with the output of processes that outlive the command.
            if not streams or os.fork():
                end_like(int.from_bytes(body, "little"))
        elif body:
            with open(int(kind), "wb", closefd=False) as stream:
                stream.write(body)
        else:
            streams.remove(kind)
    if not ended:
        raise ConnectionError("the connection was closed")


def main(port: str, *command: str) -> None:
    outgoing.put((b"c", request(list(command))))
    for number in FORWARDED:
        signal.signal(number, lambda number, _: outgoing.put((b"s", bytes([number]))))
    try:
        connection = socket.create_connection(("127.0.0.1", int(port)))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=send_frames, args=[connection], daemon=True).start()
        threading.Thread(target=read_input, daemon=True).start()
        relay(connection)
    except OSError as error:
        sys.exit(f"cannot run {command[0]} on the board: {error}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
