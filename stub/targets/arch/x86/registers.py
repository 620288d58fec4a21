"""The registers of both x86 modes, in the order that a gdb without XML assumes."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from stub.targets.arch import registers as generic
from stub.targets.arch.registers import Feature, Register, RegisterFile, Regset
from stub.targets.arch.x86 import register_types as types
from stub.targets.arch.x86 import x87, xsave
from stub.targets.arch.x86.xsave import NT_X86_XSTATE, Component, XsaveLayout

NT_386_TLS = 0x200
NT_PRXFPREG = 0x46E62B7F

# The three `struct user_desc` of a 32-bit thread.
TLS_ENTRY_SIZE = 16
TLS_REGSET = Regset(NT_386_TLS, 3 * TLS_ENTRY_SIZE)

# The order of the registers in `struct user_regs_struct`, and in gdb, for each word size.
_KERNEL_ORDER = {
    8: "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss"
    " fs_base gs_base ds es fs gs",
    4: "ebx ecx edx esi edi ebp eax ds es fs gs orig_eax eip cs eflags esp ss",
}
_GDB_ORDER = {
    8: "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip",
    4: "eax ecx edx ebx esp ebp esi edi eip",
}
_POINTER_TYPES = {"bp": "data_ptr", "sp": "data_ptr", "ip": "code_ptr"}

_MXCSR_OFFSET = 24
_XMM_OFFSET = 160

_PREFIX = "org.gnu.gdb.i386."


def register_file(word_size: int, layout: XsaveLayout | None) -> RegisterFile:
    """Every register of a CPU with this layout, in 64-bit or 32-bit mode."""
    table = _Table(word_size, layout)
    assumed = (table.core(), table.sse(), *table.system())
    return RegisterFile(
        (*assumed, *table.tls_entries(), *table.extended()), len(assumed), described_on_offer=True
    )


class _Table:
    def __init__(self, word_size: int, layout: XsaveLayout | None) -> None:
        self._word_size = word_size
        self._long_mode = word_size == 8
        self._low_vectors = range(16 if self._long_mode else 8)
        self._kernel_order = _KERNEL_ORDER[word_size].split()
        self._general_regset = Regset(generic.NT_PRSTATUS, len(self._kernel_order) * word_size)
        self._offsets = {n: area.offset for n, area in layout.areas.items()} if layout else {}
        if layout:
            self._state_regset = Regset(NT_X86_XSTATE, layout.size)
        else:
            note = generic.NT_PRFPREG if self._long_mode else NT_PRXFPREG
            self._state_regset = Regset(note, xsave.FXSAVE_SIZE)

    def core(self) -> Feature:
        size = self._word_size
        words = (
            self._general(name, size, _POINTER_TYPES.get(name[1:], f"int{8 * size}"))
            for name in _GDB_ORDER[size].split()
        )
        flags = self._general("eflags", 4, types.EFLAGS.id)
        segments = (self._general(n, 4, "int32") for n in ("cs", "ss", "ds", "es", "fs", "gs"))
        registers = (*words, flags, *segments, *self._x87())
        return Feature(_PREFIX + "core", registers, (types.EFLAGS,))

    def sse(self) -> Feature:
        xmm = self._row(Component.SSE, "xmm{}", self._low_vectors, 16, types.XMM.id, _XMM_OFFSET)
        mxcsr = Register("mxcsr", 4, types.MXCSR.id, self._state_regset, _MXCSR_OFFSET, "vector")
        registers = (*xmm, _within(Component.SSE, mxcsr))
        return Feature(_PREFIX + "sse", registers, (*types.XMM_DECLARATIONS, types.MXCSR))

    def system(self) -> Iterable[Feature]:
        name = "orig_rax" if self._long_mode else "orig_eax"
        yield Feature(_PREFIX + "linux", (self._general(name, self._word_size, "int"),))
        if self._long_mode:
            bases = tuple(self._general(name, 8, "int") for name in ("fs_base", "gs_base"))
            yield Feature(_PREFIX + "segments", bases)

    def tls_entries(self) -> Iterable[Feature]:
        """The rest of i386's `linux` feature.

        Without XML, gdb 18 expects these next and asks for them by number, while gdb 13 would
        refuse a `g` reply that had them.
        """
        if not self._long_mode:
            size, type_id = TLS_ENTRY_SIZE, types.TLS_ENTRY.id
            entries = tuple(
                Register(f"i386_tls_gdt_{n}", size, type_id, TLS_REGSET, n * size, "system")
                for n in range(TLS_REGSET.size // size)
            )
            yield Feature(_PREFIX + "linux", entries, (types.TLS_ENTRY,))

    def extended(self) -> Iterable[Feature]:
        if Component.YMM_HIGH in self._offsets:
            ymm = self._row(Component.YMM_HIGH, "ymm{}h", self._low_vectors, 16, "uint128")
            yield Feature(_PREFIX + "avx", ymm)
        if Component.OPMASK in self._offsets:  # XCR0 has all three AVX-512 components, or none
            yield self._avx512()
        if Component.PKRU in self._offsets:
            yield Feature(_PREFIX + "pkeys", self._row(Component.PKRU, "pkru", [0], 4, "uint32"))

    def _avx512(self) -> Feature:
        name = _PREFIX + "avx512"
        masks = self._row(Component.OPMASK, "k{}", range(8), 8, "uint64")
        zmm = self._row(Component.ZMM_HIGH, "zmm{}h", self._low_vectors, 32, types.ZMM_HIGH.id)
        if not self._long_mode:
            return Feature(name, masks + zmm, (types.ZMM_HIGH,))
        # The CPU saves these registers whole, and gdb wants each in three parts.
        part = partial(self._row, Component.ZMM_16_TO_31, numbers=range(16, 32), stride=64)
        registers = (
            *part("xmm{}", size=16, type_id=types.XMM.id),
            *part("ymm{}h", size=16, type_id="uint128", start=16),
            *masks,
            *zmm,
            *part("zmm{}h", size=32, type_id=types.ZMM_HIGH.id, start=32),
        )
        return Feature(name, registers, (*types.XMM_DECLARATIONS, types.ZMM_HIGH))

    def _x87(self) -> tuple[Register, ...]:
        # In 64-bit mode the two selector fields hold the upper halves of the addresses.
        selector = None if self._long_mode else 0xFFFF
        controls = (
            self._control("fctrl", 0, 0xFFFF),
            self._control("fstat", x87.STATUS, 0xFFFF),
            replace(self._control("ftag", x87.TAGS), load=x87.load_tags, store=x87.store_tags),
            self._control("fiseg", 12, selector),
            self._control("fioff", 8),
            self._control("foseg", 20, selector),
            self._control("fooff", 16),
            self._control("fop", 6, 0x7FF),
        )
        stack = self._row(
            Component.X87, "st{}", range(8), 10, "i387_ext", x87.STACK, x87.STACK_STRIDE
        )
        return (*stack, *(_within(Component.X87, control) for control in controls))

    def _control(self, name: str, offset: int, mask: int | None = None) -> Register:
        load = partial(x87.load_field, offset, mask) if mask else None
        store = partial(x87.store_field, offset, mask) if mask else None
        return Register(name, 4, "int", self._state_regset, offset, "float", load, store)

    def _general(self, name: str, size: int, type_id: str) -> Register:
        offset = self._kernel_order.index(name) * self._word_size
        return Register(name, size, type_id, self._general_regset, offset)

    def _row(
        self,
        component: Component,
        pattern: str,
        numbers: Iterable[int],
        size: int,
        type_id: str,
        start: int = 0,
        stride: int | None = None,
    ) -> tuple[Register, ...]:
        """Evenly spaced registers, from `start` bytes into a component's area."""
        start += self._offsets.get(component, 0)
        stride = stride or size
        row = (
            Register(pattern.format(n), size, type_id, self._state_regset, start + i * stride)
            for i, n in enumerate(numbers)
        )
        return tuple(_within(component, register) for register in row)


def _within(component: Component, register: Register) -> Register:
    """Make a store to the register mark its component as in use, or the kernel resets it."""

    def store(block: bytearray, value: bytes) -> None:
        register.write(block, value)
        block[xsave.XSTATE_BV + component // 8] |= 1 << component % 8

    return replace(register, store=store) if register.regset.note == NT_X86_XSTATE else register
