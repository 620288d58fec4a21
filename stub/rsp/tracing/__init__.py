"""The tracepoint packets. The modules here are imported when their first packet arrives."""

from collections.abc import Callable
from importlib import import_module

from stub.rsp.client import Client
from stub.rsp.syntax import UNSUPPORTED

FEATURES = (
    b"ConditionalTracepoints+", b"TraceStateVariables+", b"TracepointSource+",
    b"DisconnectedTracing+", b"FastTracepoints+", b"InstallInTrace+",
    b"EnableDisableTracepoints+", b"QTBuffer:size+", b"tracenz+",
)  # fmt: skip


def handler(name: str) -> Callable[[Client, bytes], bytes]:
    """The handler `module.function`, run while the process cannot change the experiment."""
    module, _, function = name.partition(".")

    def handle(client: Client, arguments: bytes) -> bytes:
        if client.target.tracing is None:
            return UNSUPPORTED
        answer = getattr(import_module(f"{__name__}.{module}"), function)
        with client.tracing.experiment.held():
            reply: bytes = answer(client, arguments)
        client.tracing.settle()
        return reply

    return handle
