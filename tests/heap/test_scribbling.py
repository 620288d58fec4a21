"""Whatever is written over a heap, each command ends, with an answer or a message."""

import random

import pytest


@pytest.mark.parametrize("where", [[], ["thread"]])
def test_random_damage(planted, where):
    gdb = planted("faults.c", "forward_link", *where)
    base = gdb.number("(unsigned long) 'faults.c'::b[0]") & ~0xFFF
    headers = [gdb.number(f"(unsigned long) 'faults.c'::b[{n}]") - 16 for n in range(16)]
    choose = random.Random(3)
    for _ in range(60):
        place = choose.choice([base + 8 * choose.randrange(400), choose.choice(headers)])
        place += 8 * choose.randrange(4)
        value = choose.choice([*headers[:4], place, 0, 17, 33, 2017, choose.getrandbits(64)])
        gdb(f"set *(unsigned long *) {place} = {value}")
        assert " at block " in gdb("monitor heap verify") or where
        assert " blocks, " in gdb("monitor heap leaks")
        assert f"{place:#x} is " in gdb(f"monitor heap block {place:x}")
