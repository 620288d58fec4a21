from random import Random

import pytest

from tests.rig.driver import Driver
from tests.rig.subject import SOURCE, Subject
from tests.rig.tools import addresses


@pytest.fixture
def subject(own, build):
    return own(Subject(build(*SOURCE)))


@pytest.fixture
def ready(spawn, build):
    """`ready("blocked.c")` starts a program of tests/programs/safety, to attach to."""

    def ready(source):
        program = build(f"safety/{source}", "-no-pie")
        child = spawn(program)
        child.symbols = addresses(program)
        child.expect("READY\n")
        return child

    return ready


@pytest.fixture
def drive(own):
    """`drive(server, child)` returns a client that has attached to the child."""

    def drive(server, child=None, **how):
        driver = own(Driver(server.port, **how)).greet()
        if child:
            driver.attach(child.pid)
        return driver

    return drive


@pytest.fixture
def random():
    return Random(1)
