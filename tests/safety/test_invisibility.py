"""The program cannot tell that it has been attached to, stopped and let go."""

import os
from pathlib import Path
from signal import SIGCONT, SIGSTOP

import pytest

from stub.targets.arch.host import host_architecture
from tests.rig.driver import never, stopping_points
from tests.rig.endings import WAYS, end_at_random
from tests.rig.tools import eventually, root_only, status


def states(child):
    return {status(task.name, "State") for task in Path(f"/proc/{child.pid}/task").iterdir()}


def run_and_halt(driver):
    driver.resume()
    driver.socket.sendall(b"\x03")
    assert driver.reply().startswith("T02")


@pytest.mark.parametrize("guarded", [False, True])
def test_no_blocked_call_fails(serve, drive, ready, guarded):
    child, driver = ready("blocked.c"), drive(serve(options=["--multi"]))
    for stops in (0, 1, 2, 3, 5):
        driver.attach(child.pid)
        driver.insert([f"2,{child.symbols['unused']:x},200"] * guarded)
        for _ in range(stops):
            run_and_halt(driver)
        driver.detach()
    child.send("\n")
    assert child.finish().count("returned") == 8


def test_a_detach_at_the_entry_of_a_call_does_not_fail_it(serve, drive, subject):
    driver = drive(serve(options=["--multi"]), subject)
    numbers = host_architecture().syscalls.numbers
    driver.order(f"QCatchSyscalls:1;{numbers.get('epoll_wait') or numbers['epoll_pwait']:x}")
    while "syscall_entry" not in driver("vCont;c"):
        pass
    driver.detach()
    subject.check()


@pytest.mark.parametrize("guarded", [False, True])
def test_a_job_control_stop_is_kept(serve, drive, ready, guarded):
    child = ready("queued.c")
    child.process.send_signal(SIGSTOP)
    eventually(lambda: states(child) == {"T"})
    driver = drive(serve(options=["--multi"]), child)
    if guarded:
        driver.insert([f"2,{child.symbols['unused']:x},200"])
        run_and_halt(driver)
    driver.detach()
    child.send("\n")
    eventually(lambda: states(child) == {"T"})
    child.process.send_signal(SIGCONT)
    assert child.finish() == "READY\nqueued 1, value 42\n"


def test_a_signal_keeps_its_siginfo_when_a_detach_must_borrow_its_thread(serve, drive, ready):
    child = ready("queued.c")
    driver = drive(serve(options=["--multi"]), child, sees_signals=True)
    driver.insert([f"2,{child.symbols['unused']:x},200"])
    child.send("\n")
    assert driver("vCont;c").startswith("T1e")
    driver.detach()
    assert child.finish() == "READY\nqueued 1, value 42\n"


def test_children_are_let_go_clean_while_other_threads_have_news(serve, drive, subject, random):
    driver = drive(serve(options=["--multi"]), subject)
    driver.insert(stopping_points(subject.symbols))
    assert not driver.keep_going(random, stops=400)
    driver.detach()
    subject.check()


@pytest.mark.parametrize("way", WAYS)
def test_the_program_may_end_at_any_moment(serve, subject, random, way):
    end_at_random(serve(options=["--multi"]), subject, way, random)


@pytest.mark.parametrize("privileged", [pytest.param(True, marks=root_only), False])
def test_a_seccomp_filter_that_kills_for_our_calls(serve, drive, ready, privileged):
    child = ready("sandboxed.c")
    drops = ["setpriv", "--bounding-set=-sys_admin"] * (not privileged and os.geteuid() == 0)
    driver = drive(serve(options=["--multi"], prefix=drops), child)
    stores, zero = child.symbols["stores"], child.symbols["zero"]
    driver.insert([f"2,{stores:x},200", f"0,{child.symbols['lap']:x},1{never(zero)}"])
    child.send("\n")
    assert f"watch:{stores + 320:x};" in driver("vCont;c")
    driver.detach()
    assert "FINISHED" in child.finish()
    assert child.status == 0
