"""Threads that are in the way, locks that they hold, and what the borrowed one gets back."""

import os
import re

import pytest

from tests.rig.machine import CPU, run_there
from tests.rig.protocol import hexed

pytestmark = pytest.mark.board

ROUNDS = int(os.environ.get("TRAPLINE_TEST_PATCH_ROUNDS", "3"))


@pytest.mark.parametrize("how", ["call", "handler", "nested"])
def test_a_function_on_a_stack_is_refused(patient, attach, fix, how):
    """The handlers run on a signal stack: one in the heap, and one within the thread's own."""
    (child := patient()).ask(f"hold {how}")
    printed = attach(child)(f"monitor patch apply {fix()} price outer", "detach")
    assert re.search(r"thread \S+ \"holder\" has 'outer' on its stack", printed)
    assert "price 20" in child.ask("release")
    assert "Patched outer" in attach(child)(f"monitor patch apply {fix()} outer")


def test_a_thread_inside_is_refused(patient, attach, fix):
    gdb = attach(child := patient())
    child.send("\n")
    gdb("break price", "continue")
    assert "is inside 'price'" in gdb(f"monitor patch apply {fix()} price")


def test_a_revert_waits_for_the_new_function(patient, attach, fix):
    attach(child := patient())(f"monitor patch apply {fix()} price outer", "detach")
    child.ask("hold call")
    printed = attach(child)("monitor patch revert price outer", "detach")
    assert "\"holder\" has the new 'outer' on its stack" in printed
    assert "price 22" in child.ask("release")


@pytest.mark.parametrize("held", ["lock", "loader"])
def test_a_held_lock_is_a_refusal_and_no_deadlock(patient, attach, fix, held):
    child = patient(prefix=["env", f"PARKING_LIBRARY={fix(START='park()')}"])
    child.ask(f"hold {held}")
    library = fix(START="pthread_mutex_lock(&shared_lock); pthread_mutex_unlock(&shared_lock)")
    apply = f"monitor patch apply {library} price@{{:x}}"
    gdb = attach(child)
    apply = apply.format(gdb.number("(long) &'patient.c'::price"))
    assert "which a stopped thread holds" in gdb(apply, "detach")
    assert "errno 77 children 0" in child.ask("release")
    attach(child)(apply, "detach")
    assert "price 22" in child.ask()


def test_the_borrowed_thread_is_as_it_was(patient, attach, fix):
    gdb = attach(child := patient())

    def state():
        signals = re.findall("Sig[BIC].*", run_there("cat", f"/proc/{child.pid}/status"))
        return gdb("maint flush register-cache", "info all-registers", "backtrace"), signals

    before = state()
    library = fix(START='errno = 5; printf("started %g\\n", 1.5 * (touched + 1))')
    assert "Patched" in gdb(f"monitor patch apply {library} price")
    assert state() == before
    gdb("detach")
    assert "errno 77 children 0" in child.ask()
    assert child.output.count("started 1.5") == 1


@pytest.mark.parametrize("options", [[], ["--disable=hardware"]], ids=["triggers", "software"])
def test_points_neither_fire_in_the_loading_nor_break_the_jump(patient, attach, fix, options):
    if CPU == "aarch64" and not options:
        pytest.skip("a far jump is several instructions there, and a trigger on one of them fires")
    gdb = attach(child := patient(), options)
    gdb("set breakpoint always-inserted on", "break price", "break malloc", "watch touched")
    gdb("break *price + 4", "break other_twin")
    assert "Patched" in gdb(f"monitor patch apply {fix(START='touched++')} price")
    child.send("\n")
    assert "Breakpoint 5, other_twin" in gdb("continue")
    gdb("delete 1 5", "tbreak waitpid")
    child.send("\n")
    assert "waitpid" in gdb("continue")
    child.wait_for("price 22")
    assert "Reverted" in gdb("monitor patch revert price", "delete 4", "break price")
    assert "price (n=2)" in gdb("continue")


def test_running_threads_go_on_in_non_stop_mode(patient, attach, fix):
    (child := patient()).ask("hold lock")
    gdb = attach(child, setup=["set non-stop on"])
    gdb.wait_for("stopped.")
    gdb("continue -a &")
    assert "Patched" in gdb(f"monitor patch apply {fix()} price")
    assert "price 22" in child.ask("release")
    assert all("(running)" in row for row in gdb.threads())


@pytest.mark.timeout(200 * ROUNDS)
def test_a_server_under_load_fails_no_request(spawn, serve, raw, build, fix):
    """TRAPLINE_TEST_PATCH_ROUNDS sets the number of rounds. Each attach is a new trapline's."""
    shop = spawn(build("shop.c"))
    shop.expect("ready\n")

    def try_once(command):
        client = raw(serve(shop.pid, options=["--attach", "--once"]))
        reply = client("qRcmd," + hexed(command))
        printed = ""
        while reply != "OK" and reply.startswith("O"):
            printed += bytes.fromhex(reply[1:]).decode()
            reply = client.reply()
        assert client(f"D;{shop.pid:x}") == "OK"
        client.close()
        client.server.finish()
        assert reply == "OK" or re.search("is inside|on its stack|try again", printed), printed
        return reply == "OK"

    for _ in range(ROUNDS):
        for command, price in ((f"patch apply {fix()} price", 11), ("patch revert price", 10)):
            assert any(try_once(command) for _ in range(20))
            shop.send(f"{price}\n")
            shop.expect(f"price {price}\n")
    shop.send("0\n")
    assert re.search(r"served [1-9]\d* failed 0\n", shop.finish())


def test_a_sleep_is_neither_cut_short_nor_failed(spawn, serve, connect, build, fix):
    """The kernel keeps the rest of a sleep for `restart_syscall`, which our calls must spare."""
    child = spawn(program := build("napper.c"))
    child.expect("ready\n")
    gdb = connect(serve(child.pid, options=["--attach"]), program)
    assert "Patched" in gdb(f"monitor patch apply {fix()} price", "detach")
    run_there("kill", "-USR1", child.pid)
    assert "woken by the signal, with time left: price 22" in child.finish()
