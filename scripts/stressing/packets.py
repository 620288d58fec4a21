"""Generated packets, to a server with a live process and capped memory. Each gets its answer."""

import re
from contextlib import closing

from tests.rig.driver import Driver
from tests.rig.processes import Child
from tests.rig.tools import FIXED, addresses

from .generator import RESUMES, Generator
from .run import Gauge, Run, read_output

_MEMORY_CAP = 1 << 30
_PER_PROCESS = 2000
_PER_BATCH = 50
# It follows each batch, and no other packet gets its reply.
_MARK, _MARK_REPLY = "vCont?", "vCont;c;C;t"


def stress(run: Run) -> str:
    program = run.build("safety/caged.c", *FIXED)
    server = run.serve(prefix=["prlimit", f"--as={_MEMORY_CAP}", "--core=0"])
    symbols, sent = addresses(program), 0
    for random in run.rounds(_PER_PROCESS):
        with (
            closing(Child(["prlimit", "--core=0", program], cwd=run.directory)) as child,
            closing(Driver(server.port)) as driver,
        ):
            child.expect("READY")
            driver.greet().attach(child.pid)
            sent += _send_some(driver, server, Generator(random, symbols))
            child.process.kill()
            driver(f"vKill;{child.pid:x}")
    peak = Gauge(server).megabytes("VmHWM")
    return f"{sent} packets: no crash, hang or traceback; at most {peak:.0f} MB"


def _send_some(driver: Driver, server, generator: Generator) -> int:
    generator.pid = driver.pid
    for _ in range(_PER_PROCESS // _PER_BATCH):
        batch = [generator.packet() for _ in range(_PER_BATCH)]
        try:
            _exchange(driver, batch)
        except (AssertionError, OSError) as error:
            error.add_note(f"in this batch: {[text[:60] for text in batch]}")
            raise
        read_output(server)
    return _PER_PROCESS


def _exchange(driver: Driver, batch: list[str]) -> None:
    """A resume is answered late or never, so the replies to the others set the least count."""
    for text in batch:
        driver.send(text)
    driver.send(_MARK)
    marks = 1 + sum(re.split("[:;,]", text)[0] == _MARK for text in batch)
    replies = 0
    while marks:
        marks -= driver.reply().startswith(_MARK_REPLY)
        replies += 1
    assert replies > sum(not RESUMES.match(text) for text in batch), "a packet got no reply"
