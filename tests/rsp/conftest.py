import pytest

from tests.rig.protocol import GDB_18
from tests.rig.tools import FIXED, addresses


@pytest.fixture
def stopped(build, serve, raw):
    """A raw client with a program stopped at a function. `at` has the program's symbols."""

    def stopped(source="specimen.c", *arguments, until="ready", offer=GDB_18, options=()):
        program = build(source, *FIXED)
        client = raw(serve(program, *arguments, options=options), offer)
        client.at = addresses(program)
        client.thread = client.run_to(client.at[until])["thread"]
        return client

    return stopped


@pytest.fixture
def client(stopped):
    return stopped()
