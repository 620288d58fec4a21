import re
import signal
import subprocess

import pytest

from stub.rsp.signals import parse_signal, parse_signal_set, to_gdb
from stub.rsp.syntax import BadPacket


def test_numbers_are_those_of_gdbs_own_table():
    command = ["gdb", "-nx", "-batch", "-ex", "info signals"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    theirs = {name: n for n, name in enumerate(re.findall(r"^SIG\w+", table, re.M), 1)}
    for number in set(range(1, 65)) - {signal.SIGSTKFLT}:
        name = signal.Signals(number).name if number < 32 else f"SIG{number}"
        assert to_gdb(number) == theirs[name], name


def test_every_signal_comes_back_as_itself():
    for number in range(65):
        assert parse_signal(b"%02x" % to_gdb(number)) == number


@pytest.mark.parametrize("text", [b"07", b"ff", b"", b"zz", b"-1"])
def test_a_signal_that_linux_lacks_is_refused(text):
    with pytest.raises(BadPacket):
        parse_signal(text)


def test_a_list_leaves_out_signals_that_linux_lacks():
    assert parse_signal_set(b"e;7;1e;97;") == {signal.SIGALRM, signal.SIGUSR1}
