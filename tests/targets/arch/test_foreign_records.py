"""The records of other CPUs, against gdb-multiarch and the cross assemblers."""

import subprocess

import pytest

from stub.rsp.description import describe
from stub.targets.arch import aarch64, native, riscv64
from stub.targets.arch.aarch64.registers import Extensions
from stub.targets.arch.aarch64.sve import Lengths

RECORDS = {
    "aarch64": aarch64.architecture_for(None),
    "aarch64-sve": aarch64.architecture(Extensions(True, Lengths(48, 256), True, True), 6, 4),
    "riscv64": riscv64.architecture_for(None),
    "riscv64-vector": riscv64.architecture(True, 32),
}


@pytest.mark.parametrize("name", RECORDS)
def test_gdb_lays_the_registers_out_as_we_do(name, tmp_path):
    record = RECORDS[name]
    (tmp_path / "target.xml").write_bytes(describe(record, True))
    commands = ["-ex", "set tdesc filename target.xml", "-ex", "maint print remote-registers"]
    gdb = subprocess.run(
        ["gdb-multiarch", "-nx", "-batch", *commands],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert not gdb.stderr
    rows = [line.split() for line in gdb.stdout.splitlines()[1:]]
    remote = {int(row[-2]): (row[0], int(row[4])) for row in rows if len(row) == 8 and int(row[4])}
    assert remote == {n: (r.name, r.size) for n, r in enumerate(record.register_file.registers)}


@pytest.mark.parametrize(
    ("cpu", "call", "traps"),
    [
        ("aarch64", "svc 0", "brk 0; brk 1; brk 0x3e8; brk 0xf000"),
        ("riscv64", "ecall", "c.ebreak; .option norvc; ebreak"),
    ],
)
def test_calls_and_traps_are_the_assemblers(cross_assemble, cpu, call, traps):
    record = RECORDS[cpu]
    assert record.syscalls.instructions == (cross_assemble(cpu, call),)
    assert b"".join(record.trap_abi.instructions) == cross_assemble(cpu, traps)


def test_machine_code_runs_in_this_process():
    assert native.evaluate(bytes.fromhex("b82a000000 c3")) == 42  # mov eax, 42; ret
