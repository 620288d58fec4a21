import re

import pytest

from tests.rig.machine import CPU, TRAPLINE


@pytest.fixture
def check(spawn, build):
    """Return the status of `trapline --check`, and each finding's verdict and detail."""

    def check(refused=""):
        child = spawn(build("refusing.c"), refused, TRAPLINE, "--check")
        rows = re.findall(r"^(\w[\w ]*?)  +(yes|no) +(.*)$", child.finish(), re.MULTILINE)
        return child.status, {name: (verdict, detail) for name, verdict, detail in rows}

    return check


@pytest.mark.board
def test_what_the_kernel_has(check):
    status, found = check()
    assert status == 0
    assert found["ptrace"][0] == found["randomization switch"][0] == "yes"
    in_hardware = "no" if CPU == "riscv64" else "yes"
    assert found["single step"][0] == found["triggers"][0] == in_hardware


@pytest.mark.skipif(CPU != "x86_64", reason="only there do both perf and ptrace set triggers")
def test_a_containers_refusals_have_cures_and_are_not_fatal(check):
    status, found = check("perf,personality")
    assert status == 0
    assert found["triggers"] == ("yes", "4 for breakpoints or watchpoints")
    for name, cure in {"perf": "--cap-add=PERFMON", "randomization switch": "seccomp=unc"}.items():
        assert found[name][0] == "no"
        assert cure in found[name][1]


def test_without_ptrace_it_fails(check):
    status, found = check("ptrace")
    assert (status, found["ptrace"][0]) == (1, "no")
    assert "--cap-add=SYS_PTRACE" in found["ptrace"][1]


def test_it_takes_no_program(spawn):
    child = spawn(TRAPLINE, "--check", ":1234", "true")
    assert "no use for ':1234'" in child.finish()
    assert child.status == 1
