"""Asks the CPU what no system call tells, by running a few instructions in this process."""

import ctypes
import mmap


def evaluate(function: bytes, argument: object = None) -> int | None:
    """What the machine code of a function returns. None where executable memory is forbidden."""
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        page.write(function)
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        # The kernel brings the instruction cache up to date when a page becomes executable.
        rights = mmap.PROT_READ | mmap.PROT_EXEC
        if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(len(page)), rights):
            return None
        call = ctypes.cast(address, ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_void_p))
        return int(call(argument))
