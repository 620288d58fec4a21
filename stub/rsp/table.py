"""The one table from packet names to handlers. qSupported is computed from it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from stub.rsp import (
    documents,
    execution,
    general,
    host_io,
    lldb,
    memory,
    points,
    processes,
    registers,
    threads,
)
from stub.rsp.client import Client
from stub.rsp.syntax import UNSUPPORTED
from stub.rsp.tracing import definitions, files, frames, runs

# A handler gets what follows the packet's name. It returns None if no reply is to be sent now.
Handler = Callable[[Client, bytes], bytes | None]


class Entry(NamedTuple):
    handler: Handler
    features: tuple[bytes, ...] = ()
    # Whether every gdb shows the text of an error reply, even without `error-message+`.
    shows_errors: bool = False
    # The `--disable-packet` name that turns it off.
    switch: str = ""


def _announced(name: bytes, handler: Handler) -> dict[bytes, Entry]:
    return {name: Entry(handler, (name + b"+",), shows_errors=True)}


def _tracing(handler: Handler, features: tuple[bytes, ...] = ()) -> Entry:
    """The handler runs while the process cannot change the experiment."""

    def handle(client: Client, arguments: bytes) -> bytes | None:
        if client.target.tracing is None:
            return UNSUPPORTED
        with client.tracing.experiment.held():
            reply = handler(client, arguments)
        client.tracing.settle()
        return reply

    return Entry(handle, features, shows_errors=True)


def _one_register(entry: Entry) -> Entry:
    def handle(client: Client, arguments: bytes) -> bytes | None:
        is_hidden = registers.is_better_off_without_p(client)
        return UNSUPPORTED if is_hidden else entry.handler(client, arguments)

    return entry._replace(handler=handle)


def _supported(client: Client, offer: bytes) -> bytes:
    features = [f for entry in available(client).values() for f in entry.features]
    return general.negotiate(client, offer, features)


_THREAD_OPTIONS = b"QThreadOptions=%x" % (threads.OPTION_CLONE | threads.OPTION_EXIT)

_PACKETS: dict[bytes, Entry] = {
    b"qSupported": Entry(_supported),
    b"!": Entry(general.enter_extended_mode),
    b"qRcmd": Entry(general.run_monitor_command),
    **_announced(b"QStartNoAckMode", general.stop_acknowledging),
    **_announced(b"QNonStop", general.set_non_stop),
    b"g": Entry(registers.read_all),
    b"G": Entry(registers.write_all, shows_errors=True),
    b"p": Entry(registers.read_one),
    b"P": _one_register(Entry(registers.write_one, shows_errors=True)),
    b"m": Entry(memory.read_hex),
    b"M": Entry(memory.write_hex),
    b"x": Entry(memory.read_binary, (b"binary-upload+",)),
    b"X": Entry(memory.write_binary),
    b"qSearch:memory": Entry(memory.search),
    b"qCRC": Entry(memory.crc),
    b"H": Entry(threads.select),
    b"T": Entry(threads.check_alive),
    b"qC": Entry(threads.current, switch="qC"),
    b"qfThreadInfo": Entry(threads.list_first, switch="qfThreadInfo"),
    b"qsThreadInfo": Entry(threads.list_more, switch="qfThreadInfo"),
    b"qThreadExtraInfo": Entry(threads.extra_info),
    b"qGetTLSAddr": Entry(threads.thread_local_address),
    b"QThreadOptions": Entry(threads.set_options, (_THREAD_OPTIONS,), shows_errors=True),
    **_announced(b"QThreadEvents", threads.set_events),
    b"?": Entry(execution.why_stopped),
    b"vCont?": Entry(execution.list_actions, (b"vContSupported+",), switch="vCont"),
    b"vCont": Entry(execution.resume, shows_errors=True, switch="vCont"),
    b"c": Entry(partial(execution.resume_selected, b"c")),
    b"C": Entry(partial(execution.resume_selected, b"C")),
    b"s": Entry(partial(execution.resume_selected, b"s")),
    b"S": Entry(partial(execution.resume_selected, b"S")),
    b"vCtrlC": Entry(execution.interrupt),
    b"vStopped": Entry(execution.next_notification),
    **_announced(b"QPassSignals", execution.pass_signals),
    **_announced(b"QProgramSignals", execution.set_program_signals),
    **_announced(b"QCatchSyscalls", execution.catch_syscalls),
    b"Z": Entry(points.insert, (b"ConditionalBreakpoints+", b"BreakpointCommands+")),
    b"z": Entry(points.remove),
    b"vRun": Entry(processes.run, shows_errors=True),
    b"R": Entry(processes.restart),
    b"vAttach": Entry(processes.attach, shows_errors=True),
    b"D": Entry(processes.detach),
    b"vKill": Entry(processes.kill_one),
    b"k": Entry(processes.kill_all),
    b"qAttached": Entry(processes.is_attached),
    b"qExecAndArgs": Entry(processes.program_and_arguments),
    **_announced(b"QDisableRandomization", processes.set_randomization_off),
    **_announced(b"QStartupWithShell", processes.set_shell),
    **_announced(b"QSetWorkingDir", processes.set_directory),
    **_announced(b"QEnvironmentReset", processes.reset_environment),
    **_announced(b"QEnvironmentHexEncoded", processes.set_variable),
    **_announced(b"QEnvironmentUnset", processes.unset_variable),
    b"QTStart": _tracing(runs.start, runs.FEATURES),
    b"QTinit": _tracing(runs.clear),
    b"QTStop": _tracing(runs.stop),
    b"QTro": _tracing(runs.set_read_only),
    b"QTDisconnected": _tracing(runs.set_disconnected),
    b"QTBuffer": _tracing(runs.set_buffer),
    b"QTNotes": _tracing(runs.set_notes),
    b"qTStatus": _tracing(runs.status),
    b"QTDP": _tracing(definitions.define),
    b"QTDPsrc": _tracing(definitions.add_source),
    b"QTEnable": _tracing(definitions.enable),
    b"QTDisable": _tracing(definitions.disable),
    b"QTDV": _tracing(definitions.define_variable),
    b"qTMinFTPILen": _tracing(definitions.shortest_instruction),
    b"qTP": _tracing(definitions.tracepoint_status),
    b"qTfP": _tracing(definitions.list_tracepoints),
    b"qTsP": _tracing(definitions.list_more),
    b"qTfV": _tracing(definitions.list_variables),
    b"qTsV": _tracing(definitions.list_more),
    b"QTFrame": _tracing(frames.select),
    b"qTV": _tracing(frames.read_variable),
    b"qTBuffer": _tracing(files.read_buffer),
    b"QTSave": _tracing(files.save),
    b"qXfer": Entry(documents.transfer, documents.FEATURES),
    b"vFile": Entry(host_io.operate),
    b"qHostInfo": Entry(lldb.host_info),
    b"qProcessInfo": Entry(lldb.process_info),
    b"QEnableErrorStrings": Entry(lldb.enable_error_text),
    b"qThreadStopInfo": Entry(lldb.thread_stop_info),
    b"qShlibInfoAddr": Entry(lldb.library_list_address),
    b"qMemoryRegionInfo": Entry(lldb.region_info),
}

# These take the place of the above while a trace frame is selected.
IN_TRACE_FRAME: dict[bytes, Entry] = {
    b"g": Entry(frames.read_registers),
    b"p": Entry(frames.read_register),
    b"m": Entry(frames.read_hex),
    b"x": Entry(frames.read_binary),
    b"G": _tracing(frames.refuse_change),
    b"P": _one_register(_tracing(frames.refuse_change)),
    **dict.fromkeys((b"M", b"X"), Entry(frames.refuse_change)),
}


def available(client: Client) -> dict[bytes, Entry]:
    disabled = client.server.disabled_packets
    return {name: entry for name, entry in _PACKETS.items() if entry.switch not in disabled}
