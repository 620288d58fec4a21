"""The tracepoint packets. The modules here are imported when their first packet arrives."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from stub.rsp.client import Client
from stub.rsp.syntax import UNSUPPORTED

if TYPE_CHECKING:
    from stub.rsp.tracing import definitions, files, frames, runs
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")


__all__ = ["FEATURES", "Handler", "definitions", "files", "frames", "handler", "runs"]

Handler = Callable[[Client, bytes], bytes]

FEATURES = (
    b"ConditionalTracepoints+", b"TraceStateVariables+", b"TracepointSource+",
    b"DisconnectedTracing+", b"FastTracepoints+", b"InstallInTrace+",
    b"EnableDisableTracepoints+", b"QTBuffer:size+", b"tracenz+",
)  # fmt: skip


def handler(find: Callable[[], Handler]) -> Handler:
    """Wrap the handler that `find` returns, so that the process cannot change the experiment."""

    def handle(client: Client, arguments: bytes) -> bytes:
        if client.target.tracing is None:
            return UNSUPPORTED
        answer = find()
        with client.tracing.experiment.held():
            reply = answer(client, arguments)
        client.tracing.settle()
        return reply

    return handle
