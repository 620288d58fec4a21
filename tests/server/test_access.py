import os

import pytest

from stub.server.access import build_access, host_refusal, parse_host, user_refusal
from stub.server.address import parse_address

STRANGER = 54321


def rules(comm=":1", hosts=(), users=(), **environ):
    return build_access(parse_address(comm), hosts, users, environ)


def admits(access, peer, reached="10.9.9.9"):
    return access.admits_host(parse_host(peer), parse_host(reached))


def test_a_bare_port_admits_no_other_host():
    assert not admits(rules(), "10.0.0.1")


@pytest.mark.parametrize("comm", ["0.0.0.0:1", "[::]:1", "10.9.9.9:1", "board:1"])
def test_a_named_host_admits_every_host_but_no_more_users(comm):
    assert admits(rules(comm), "10.0.0.1")
    assert not rules(comm).admits_user(STRANGER)


def test_an_outsider_forwarded_to_localhost_is_refused():
    assert not admits(rules("localhost:1"), "10.0.0.1", reached="127.0.0.1")


def test_the_flag_narrows_a_named_host_and_the_variable_does_not():
    assert not admits(rules("0.0.0.0:1", ["10.0.0.1"]), "10.0.0.2")
    assert admits(rules("0.0.0.0:1", TRAPLINE_ALLOW="10.0.0.1"), "10.0.0.2")


@pytest.mark.parametrize(
    ("allowed", "inside", "outside"),
    [
        ("10.0.0.1", "::ffff:10.0.0.1", "10.0.0.2"),
        ("10.0.0.7/24", "10.0.0.200", "10.0.1.1"),
        ("::ffff:10.0.0.0/120", "10.0.0.200", "10.0.1.1"),
        ("10.0.0.1, 10.0.0.2 10.0.0.3", "10.0.0.2", "10.0.0.4"),
        ("[FD00::1]", "fd00::1", "fd00::2"),
        ("fe80::1%eth0", "fe80::1%eth0", "fe80::2%eth0"),
        ("0.0.0.0/0", "8.8.8.8", "fd00::1"),
    ],
)
def test_allowed_networks(allowed, inside, outside):
    for access in (rules(hosts=[allowed]), rules(TRAPLINE_ALLOW=allowed)):
        assert admits(access, inside) and not admits(access, outside)


@pytest.mark.parametrize("variable", ["SSH_CONNECTION", "SSH_CLIENT"])
@pytest.mark.parametrize("client", ["10.0.0.1", "::ffff:10.0.0.1", "fe80::1%eth0"])
def test_only_the_host_of_the_ssh_login_is_admitted(variable, client):
    access = rules(**{variable: f"{client} 50000 10.0.0.2 22"})
    assert admits(access, client) and not admits(access, "10.0.0.2")


@pytest.mark.parametrize("value", ["", "UNKNOWN 65535", "0.0.0.0/0 1"])
def test_an_odd_ssh_variable_admits_nobody(value):
    assert rules(SSH_CONNECTION=value).networks == ()


def test_users():
    assert rules().admits_user(0) and rules().admits_user(os.geteuid())
    assert not rules(SUDO_UID="junk").admits_user(STRANGER)
    assert not rules().admits_user(None)
    assert rules(SUDO_UID=str(STRANGER)).admits_user(STRANGER)
    assert rules(users=[f"root,{STRANGER}"]).guests == {0, STRANGER}
    assert rules(users=["any"]).admits_user(None)


def test_errors_name_their_source():
    with pytest.raises(ValueError, match=r"--allow: '10\.0\.0\.0/33'"):
        rules(hosts=["10.0.0.0/33"])
    with pytest.raises(ValueError, match="TRAPLINE_ALLOW: 'laptop'"):
        rules(TRAPLINE_ALLOW="laptop")
    with pytest.raises(ValueError, match="no user 'no-such-user'"):
        rules(users=["no-such-user"])


def test_the_flag_in_a_refusal_admits_the_refused():
    for host in ("::ffff:10.0.0.1", "fe80::1%eth0"):
        assert admits(rules(hosts=host_refusal(parse_host(host)).split()[-1:]), host)
    for uid in (1, STRANGER, None):
        assert rules(users=user_refusal(uid).split()[-1:]).admits_user(uid)
