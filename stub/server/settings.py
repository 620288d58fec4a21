"""What the command line asks for."""

from typing import NamedTuple

from stub.server.access import Access
from stub.server.address import Address
from stub.targets.api.requests import Launch

# What `--disable-packet` can turn off.
PACKETS = {
    "vCont": "every vCont packet",
    "vConts": "single steps through vCont",
    "T": "T stop replies; S replies are sent instead",
    "Tthread": "the thread field of T stop replies",
    "qC": "the query for the current thread",
    "qfThreadInfo": "the thread list",
    "threads": "vCont, Tthread, qC and qfThreadInfo together",
}
THREAD_PACKETS = frozenset({"vCont", "Tthread", "qC", "qfThreadInfo"})


class Core(NamedTuple):
    path: bytes
    # The path of a copy of the executable, or b"" if it is still where the core says.
    program: bytes


class Inquiry(NamedTuple):
    """`--monitor`: commands to run with no client."""

    commands: tuple[str, ...]
    attach: int | None
    core: Core | None
    json: bool
    # Seconds for which the process runs before the last command.
    after: float
    disabled: frozenset[str]


class Settings(NamedTuple):
    address: Address
    access: Access
    # The program is b"" when none was given. The other fields apply to later runs too.
    launch: Launch
    attach: int | None = None
    core: Core | None = None
    multi: bool = False
    once: bool = False
    forward_output: bool = False
    no_kill: bool = False
    # Keys of MECHANISMS.
    disabled: frozenset[str] = frozenset()
    # Keys of PACKETS, with `threads` replaced by its members.
    disabled_packets: frozenset[str] = frozenset()
