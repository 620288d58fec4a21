from types import SimpleNamespace

from stub import monitor
from stub.monitor import command
from stub.rsp.client import ServerState
from stub.rsp.framing import frame
from stub.rsp.session import Session
from stub.targets.api.requests import Launch, Policy


def output(text):
    return frame(b"O" + text.hex().encode())


def test_progress_is_sent_after_the_ack_and_while_the_command_runs(monkeypatch):
    sent = []

    def slow(context, _):
        context.progress("Too early to show")
        monkeypatch.setattr(command, "_PROGRESS_SECONDS", 0)
        context.progress("Walking", 1, 4)
        assert sent == [b"+" + output(b"Walking: 25%\n")]
        return monitor.Report.message("Done.")

    monkeypatch.setattr(command, "_PROGRESS_SECONDS", 1e9)
    monkeypatch.setattr(monitor, "run", slow)
    session = Session(SimpleNamespace(policy=Policy(), threads=list), ServerState(Launch(b"")))
    session.send_ahead = sent.append
    session.feed(frame(b"qRcmd," + b"slow".hex().encode()))
    assert session.answer_next() == frame(b"OK")
    assert sent[1:] == [output(b"Done.\n")]
