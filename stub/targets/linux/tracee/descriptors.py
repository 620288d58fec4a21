"""What the descriptors of a process stand for, even if /proc hides them."""

from stub.targets.linux.kernel import procfs
from stub.targets.linux.tracee.syscall import Call
from stub.targets.linux.tracee.thread import Tracee
from stub.targets.spans import untagged

_PATH_ARGUMENT = {"open": 0, "openat": 1, "openat2": 1}
_LONGEST_OF_INTEREST = 128
_RING = b"anon_inode:[io_uring]"


class Descriptors:
    def __init__(self) -> None:
        # These are the hidden descriptors that we have seen being made.
        self._seen: dict[int, bytes] = {}

    def path(self, tid: int, descriptor: int) -> bytes:
        shown = procfs.descriptor_path(tid, descriptor)
        return self._seen.get(descriptor % (1 << 32), b"") if shown is None else shown

    def paths(self, tid: int) -> dict[int, bytes]:
        listed = procfs.numbered_entries(f"/proc/{tid}/fd")
        return {each: self.path(tid, each) for each in (*listed, *self._seen)}

    def note_call(self, tracee: Tracee, call: Call) -> None:
        """Call this at the call's exit."""
        if call.name == "close":
            self._seen.pop(call.arguments[0] % (1 << 32), None)
        elif call.name == "io_uring_enter":
            self._note(tracee, call.arguments[0] % (1 << 32), None)
        elif call.name == "io_uring_setup":
            self._note(tracee, tracee.syscall_result() or 0, None)
        elif call.name in _PATH_ARGUMENT:
            name = call.arguments[_PATH_ARGUMENT[call.name]]
            self._note(tracee, tracee.syscall_result() or 0, name)

    def _note(self, tracee: Tracee, descriptor: int, name: int | None) -> None:
        if descriptor >= 0 and procfs.descriptor_path(tracee.tid, descriptor) is None:
            text = _RING if name is None else tracee.read(untagged(name), _LONGEST_OF_INTEREST)
            self._seen[descriptor] = text.partition(b"\0")[0]
