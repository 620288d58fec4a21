import subprocess
import sys

import pytest

from stub.server.access import default_gateways

ROUTES = """\
link add near up type veth peer name far
link set far up
address add 10.7.0.2/24 dev near
address add fd07::2/64 dev near nodad
route add 10.8.0.0/16 via 10.7.0.8
route add 0.0.0.0/1 via 10.7.0.9
route add fd08::/64 via fd07::8
"""
ASK = """
import os, sys
from stub.server.access import build_access
from stub.server.address import parse_address
access = build_access(parse_address("0.0.0.0:1"), sys.argv[1:], [], os.environ)
print(access.any_host, *access.networks)
"""


def rules_with(routes, *hosts, **environ):
    script = 'PATH=/usr/sbin:/usr/bin ip -batch - && exec "$@"'
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", sys.executable]
    return subprocess.check_output(
        [*command, "-c", ASK, *hosts], input=ROUTES + routes, text=True, env=environ
    ).split()


@pytest.mark.parametrize("word", ["gateway", "Gateway"])
def test_gateway_is_the_router_of_each_default_route(word):
    routes = "route add default via 10.7.0.1\nroute add ::/0 via fd07::1\n"
    expected = ["False", "10.7.0.1/32", "fd07::1/128", "10.1.0.0/16"]
    assert rules_with(routes, f"{word},10.1.0.0/16") == expected


def test_the_variable_takes_it_too():
    assert "10.7.0.1/32" in rules_with("route add default via 10.7.0.1", TRAPLINE_ALLOW="gateway")


@pytest.mark.parametrize("routes", ["", "route add default dev near"])
def test_without_a_router_it_admits_nobody(routes):
    assert rules_with(routes, "gateway") == ["False"]


def test_a_kernel_without_routing_tables(tmp_path):
    assert default_gateways(tmp_path) == []
