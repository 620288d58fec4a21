from stub.targets.arch import riscv64

FILE = riscv64.architecture(True, 32).register_file
NAMED = FILE.by_name


def test_zero_leaves_the_pc_alone():
    block = bytearray(range(256))
    NAMED["zero"].write(block, b"\xff" * 8)
    assert (NAMED["zero"].read(block), NAMED["pc"].read(block)) == (bytes(8), bytes(range(8)))


def test_fflags_and_frm_are_parts_of_fcsr():
    block = bytearray(264)
    NAMED["frm"].write(block, b"\3\0\0\0")
    NAMED["fflags"].write(block, b"\xf1\0\0\0")
    assert [NAMED[name].read(block)[0] for name in ("fcsr", "frm", "fflags")] == [0x71, 3, 0x11]


def test_a_dormant_vector_unit_still_has_a_length():
    regset = NAMED["v31"].regset
    assert regset.note in FILE.dormant_notes
    assert NAMED["vlenb"].read(bytearray(regset.size))[0] == 32
    assert NAMED["v31"].offset + 32 == regset.size == 40 + 32 * 32


def test_floating_point_is_probed():
    assert (
        "fcsr" in riscv64.architecture_for({1: bytes(256), 2: bytes(264)}.get).register_file.by_name
    )
    assert "fcsr" not in riscv64.architecture_for({1: bytes(256)}.get).register_file.by_name
    assert riscv64.architecture_for({1: bytes(128)}.get) is None
