import re
import shutil
from types import SimpleNamespace

import pytest

from tests.rig.machine import run_there
from tests.rig.tools import I386, MUSL, NEW_NAMESPACES, children, x86_only

UNPATCHED = "price 20 tax 3 twins 1 2 brief 0 errno 77 children 0\n"
PATCHED = "price 22 tax 4 twins 1 2 brief 5 errno 77 children 0\n"
board = pytest.mark.board


def round_trip(child, attach, library):
    gdb = attach(child)
    assert "No patch" in gdb("monitor patch list")
    assert gdb(f"monitor patch apply {library} price tax brief").count("Patched ") == 3
    gdb("detach")
    assert child.ask() == PATCHED
    gdb = attach(child)
    listing = gdb("monitor patch list")
    assert re.search(rf"price +{gdb.number('(unsigned long) &price'):#x} .*{library}", listing)
    assert gdb("monitor patch revert price tax brief").count("Reverted ") == 3
    assert "No patch" in gdb("monitor patch list")
    gdb("detach")
    assert child.ask() == UNPATCHED
    return listing


@board
@pytest.mark.smoke
def test_a_patch_outlasts_trapline_and_a_later_one_reverts_it(patient, attach, fix):
    listing = round_trip(patient(), attach, fix())
    assert re.search("price .* direct", listing)


@x86_only
@pytest.mark.parametrize("compiler", [MUSL, I386], ids=["musl", "i386"])
def test_other_runtimes(patient, attach, fix, compiler):
    flags = []
    if compiler is I386:
        root = "/usr/i686-linux-gnu/lib"
        flags = [f"-Wl,--dynamic-linker={root}/ld-linux.so.2,-rpath={root}"]
    round_trip(patient(*flags, compiler=compiler), attach, fix(compiler=compiler))


@x86_only
def test_one_jump_follows_the_landing_pad(patient, attach, fix):
    gdb = attach(child := patient("-fcf-protection", "-no-pie"))
    gdb(f"monitor patch apply {fix()} price brief", "sharedlibrary")
    assert re.search(r"endbr64.*\n.*jmp ", gdb("x/2i price"))
    assert re.search("brief .* trampoline", gdb("monitor patch list"))
    gdb("break *'patient.c'::price")
    child.send("\n")
    gdb("continue", "stepi 2")
    assert "patient_fix.c" in gdb("frame")


@board
def test_a_forked_child_has_the_patches_and_a_record_of_its_own(patient, attach, fix):
    attach(child := patient())(f"monitor patch apply {fix()} price", "detach")
    assert "price 22" in child.ask("fork")
    pid = int(re.search(r"child (\d+)", child.output)[1])
    gdb = attach(SimpleNamespace(pid=pid, program=child.program))
    assert "Reverted" in gdb("monitor patch revert price", "detach")
    assert "price 20" in child.ask()
    assert "price" in attach(child)("monitor patch list")
    run_there("kill", pid)


@board
def test_one_of_two_static_functions(patient, attach, fix):
    gdb = attach(child := patient())
    printed = gdb(f"monitor patch apply {fix()} twin")
    assert "ambiguous" in printed
    first, second = re.findall(r"twin@0x\w+", printed)
    assert "Patched" in gdb(f"monitor patch apply {fix()} {second} {first.replace('0x', '')}")
    assert "ambiguous" in gdb("monitor patch revert twin")
    gdb(f"monitor patch revert {first}", "detach")
    assert "twins 1 9" in child.ask()


@board
def test_a_function_of_a_stripped_library(patient, attach, fix):
    gdb = attach(patient())
    assert "Patched" in gdb(f"monitor patch apply {fix()} getppid")
    assert gdb.number("(int) getppid()") == -7


@board
def test_refusals_change_nothing(patient, attach, fix, tmp_path):
    gdb = attach(child := patient())
    (text := tmp_path / "text").write_text("not a library")
    foreign = bytearray(fix().read_bytes())
    foreign[18:20] = (22).to_bytes(2, "little")
    (tmp_path / "s390").write_bytes(foreign)
    (tmp_path / "cut").write_bytes(fix().read_bytes()[:2000])
    maps = run_there("cat", f"/proc/{child.pid}/maps")
    for arguments, cause in {
        f"apply {fix()} price tiny": "'tiny' is too short",
        f"apply {fix()} price only_in_fix": "no function 'only_in_fix'",
        f"apply {fix()} price not_a_function": "no function 'not_a_function'",
        f"apply {fix()} price park": "has no function 'park'",
        f"apply {fix()} price@zz": "not a hexadecimal",
        f"apply {tmp_path}/s390 price": "another CPU (s390x",
        f"apply {tmp_path}/cut price": "is truncated",
        f"apply {text} price": "not an ELF file",
        f"apply {tmp_path} price": "not a regular file",
        "apply /no/such.so price": "No such file",
        f"apply {fix(START='missing()')} price": "missing",
        f"apply {fix(START='*(volatile int *) 0 = 0')} price": "crashes",
        f"apply {fix(START='exit(0)')} price": "tries to exit",
        f"apply {fix()}": "Usage",
        "apply 'open": "quotation",
        "revert price": "not patched",
        "revert ,": "Usage",
        "revert @1000": "lacks the function's name",
        f"apply {fix()} price,tiny": "'tiny' is too short",
        f"aply {fix()} price": "Did you mean 'patch apply'",
        "": "'patch apply', 'patch list' or 'patch revert'",
    }.items():
        assert cause in gdb(f"monitor patch {arguments}")
    assert re.search("open [^~]*/no-such.so", gdb("monitor patch apply ~/no-such.so price"))
    assert run_there("cat", f"/proc/{child.pid}/maps") == maps
    gdb("detach")
    assert child.ask() == UNPATCHED


@board
def test_a_second_fix_needs_a_revert_and_a_new_name(patient, attach, fix, tmp_path):
    gdb = attach(child := patient())
    path = shutil.copy(fix(), tmp_path / "my fix.so")
    apply = f'monitor PATCH  apply "{path}" price'
    assert "Patched" in gdb(apply)
    assert "patched already" in gdb(apply)
    gdb("monitor patch revert price")
    path.unlink()
    shutil.copy(fix(PRICE=12), path)
    assert "earlier build" in gdb(apply)
    gdb(f"monitor patch apply {fix(PRICE=12)} price", "detach")
    assert "price 24" in child.ask()


def test_a_static_program_is_refused(debug, build, fix):
    gdb = debug(build("counter.c", "-static"))
    assert "linked statically" in gdb(f"monitor patch apply {fix()} price")


@board
def test_a_record_of_another_version_is_left_alone(patient, attach, fix):
    gdb = attach(patient())
    gdb(f"monitor patch apply {fix()} price")
    record = re.search(r"(0x\w+) .*trapline-patches", gdb("info proc mappings"))[1]
    gdb(f"set *(int *) ({record} + 8) = 2")
    for command in ("list", "revert price", f"apply {fix()} tax"):
        assert "format version 2" in gdb(f"monitor patch {command}")
    gdb(f"set *(int *) ({record} + 8) = 1", f"set *(char *) ({record} + 16) = 0")
    assert "corrupt" in gdb("monitor patch list")


def test_a_process_in_other_pid_and_mount_namespaces(patient, attach, fix, tmp_path):
    script = f'mount -t tmpfs none {tmp_path} && cp {fix()} {tmp_path}/fix.so && exec "$0"'
    outer = patient(prefix=[*NEW_NAMESPACES, "sh", "-c", script])
    (outer.pid,) = children(outer.pid)
    round_trip(outer, attach, tmp_path / "fix.so")


def test_a_library_in_two_dlmopen_namespaces(patient, attach, fix):
    gdb = attach(patient())
    assert gdb.number(f'((long (*)(long, char *, int)) dlmopen)(-1, "{fix(PRICE=1)}", 2)')
    printed = gdb(f"monitor patch apply {fix()} price")
    (inside,) = re.findall(rf"price@(0x\w+) in {fix(PRICE=1)}", printed)
    assert "Patched" in gdb(f"monitor patch apply {fix()} price@{inside}")
    assert gdb.number(f"((int (*)(int)) {inside})(2)") == 22


def test_at_the_entry_of_a_caught_system_call(patient, attach, fix):
    gdb = attach(child := patient())
    child.send("hold lock\n")
    gdb("catch syscall write", "continue")
    assert "Patched" in gdb(f"monitor patch apply {fix()} price")
    assert "returned from syscall write" in gdb("continue")
    gdb("detach")
    child.expect("price 20.*\n")
    assert "price 22" in child.ask("release")
