"""Has the program's own `dlopen` load a library, after a trial run in a fork."""

import os
from typing import NamedTuple

from stub.targets import TargetError
from stub.targets.api.abilities import Caller
from stub.targets.api.target import Process, Thread
from stub.targets.loader.libraries import first_export, loaded_files
from stub.targets.loader.memory import AT_BASE, Memory, read_auxv
from stub.targets.patching import Stopped
from stub.targets.spans import holding

_ERRNO_SIZE = 4
_LONGEST_MESSAGE = 4096
# The loader knows libraries by name, so it would silently return the earlier build.
_EARLIER_BUILD = "an earlier build of it is loaded already. Give this one a new name"


class Runtime(NamedTuple):
    dlopen: int
    dlerror: int
    errno_location: int
    malloc: int


def find_runtime(memory: Memory) -> Runtime:
    files, addresses = loaded_files(memory), []
    for name in ("dlopen", "dlerror", "__errno_location", "malloc"):
        found = first_export(memory, files, name)
        if found is None:
            raise TargetError(
                f"the process has no {name} to load a library with: "
                "it is linked statically or without libdl, or has yet to reach main"
            )
        addresses.append(found[1].address)
    return Runtime(*addresses)


def check_not_replaced(process: Process, path: bytes) -> None:
    deleted = os.path.realpath(path) + b" (deleted)"
    if any(region.path == deleted for region in process.regions()):
        raise TargetError(f"cannot load {os.fsdecode(path)}: {_EARLIER_BUILD}")


def load(stopped: Stopped, runtime: Runtime, path: bytes, image: list[tuple[int, bytes]]) -> int:
    """Return the library's load bias. `image` is what its constant segments should hold."""
    memory, thread = Memory(stopped.process), _choose_thread(stopped, runtime)
    try:
        with stopped.calling_in_fork(thread) as caller:
            bias = _open(memory, caller, runtime, path)
            if any(caller.read(bias + address, len(data)) != data for address, data in image):
                raise TargetError(_EARLIER_BUILD)
    except TargetError as error:
        raise TargetError(f"cannot load {os.fsdecode(path)}: {error}") from None
    with stopped.calling(thread) as caller:
        errno_address = caller.call(runtime.errno_location)
        errno = caller.read(errno_address, _ERRNO_SIZE)
        try:
            return _open(memory, caller, runtime, path)
        except TargetError as error:
            raise TargetError(
                f"loading {os.fsdecode(path)} passed its trial run, but then failed, "
                f"and may have left the loader locked: {error}"
            ) from None
        finally:
            stopped.write_memory(errno_address, errno)


def _open(memory: Memory, caller: Caller, runtime: Runtime, path: bytes) -> int:
    # Binding now keeps a missing symbol from ending the program at the first patched call.
    handle = caller.call(runtime.dlopen, path, os.RTLD_NOW)
    if not handle:
        message = caller.read(caller.call(runtime.dlerror), _LONGEST_MESSAGE)
        raise TargetError(os.fsdecode(message.partition(b"\0")[0].removeprefix(path + b": ")))
    # In glibc and in musl the handle is the link map, which begins with the bias.
    return int.from_bytes(caller.read(handle, memory.word_size), memory.process.arch.byte_order)


def _choose_thread(stopped: Stopped, runtime: Runtime) -> Thread:
    """Choose a thread that is not inside the loader or the allocator, which `dlopen` re-enters."""
    process = stopped.process
    regions = process.regions()

    def file_at(address: int) -> bytes | None:
        region = holding(regions, address)
        return region.path if region else None

    unsafe_files = {file_at(address) for address in (*runtime, read_auxv(process).get(AT_BASE, 0))}
    for thread in stopped.threads:
        if file_at(thread.get(process.arch.pc)) not in unsafe_files:
            return thread
    for thread in stopped.threads:
        if stopped.is_waiting(thread):
            return thread
    raise TargetError(
        "every thread is busy in the C library, the allocator or the loader, so none can load "
        "a library. Let the program run, and try again"
    )
