"""A TCP relay on loopback that delays what it carries, as a long link does."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

LOOPBACK = "127.0.0.1"


@contextmanager
def delaying_relay(port: int, round_trip: float) -> Iterator[int]:
    """Yield a port whose first connection leads to `port`."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        _in_background(_serve, listener, port, round_trip / 2)
        yield listener.getsockname()[1]


def _in_background(function, *arguments) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _serve(listener: socket.socket, port: int, delay: float) -> None:
    with listener.accept()[0] as client, socket.create_connection((LOOPBACK, port)) as server:
        carriers = []
        for source, sink in ((client, server), (server, client)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Reading and writing apart lets several packets be under way at once.
            under_way = SimpleQueue()
            carriers.append(_in_background(_receive, source, under_way, delay))
            carriers.append(_in_background(_deliver, under_way, sink))
        for carrier in carriers:
            carrier.join()


def _receive(source: socket.socket, under_way: SimpleQueue, delay: float) -> None:
    with suppress(ConnectionError):
        while data := source.recv(1 << 20):
            under_way.put((time.perf_counter() + delay, data))
    under_way.put(None)


def _deliver(under_way: SimpleQueue, sink: socket.socket) -> None:
    with suppress(OSError):  # the other end has gone
        for due, data in iter(under_way.get, None):
            time.sleep(max(0, due - time.perf_counter()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
