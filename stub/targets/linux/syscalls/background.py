"""Finds the kernel's facilities that use a program's memory when it is in no system call."""

import errno
import re
from itertools import islice

from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.tracee import Call, Tracee

# These go through the page tables at any time, so a guard would make their work fail.
_OBEYING_RIGHTS = {
    "io_uring": re.compile(rb"anon_inode:\[io_uring\]"),
    "vhost": re.compile(rb"/dev/vhost-"),
    "a USB gadget": re.compile(rb"/(dev|run|sys)/.*/ep\d+\w*$"),
}
# AIO pins its pages during `io_submit`, and then writes to them whatever their rights.
_AIO_RING = b"/[aio]"
_REGISTERED_RING, _REGISTERED_ONLY = 1 << 4, 1 << 15
_REGISTERED_RINGS, _MOST_ASKED = 16, 16


class BackgroundUsers:
    def __init__(self, injector: Injector) -> None:
        self._injector = injector
        self._space = injector.space
        self._paths: set[bytes] | None = None
        # The descriptors and the addresses that the paths were found at.
        self._places: set[int] = set()
        # A ring can do without both a descriptor and a mapping, and only calls then show it.
        self._has_hidden_ring = self._has_asked = False

    def forget(self) -> None:
        self._paths, self._has_asked = None, False

    def note_call(self, tracee: Tracee, call: Call) -> bool:
        """A call has ended. Return whether that may have changed the answers."""
        name, before = call.name, self._paths
        if _uses_hidden_ring(tracee, call):
            had_one, self._has_hidden_ring = self._has_hidden_ring, True
            return not had_one
        if before is None:
            return False
        if name in ("ioctl", "io_uring_enter"):  # The descriptor may have come from anywhere.
            path = self._space.descriptors.path(tracee.tid, call.arguments[0])
            has_changed = is_telling(path) and path not in before
        elif name in ("close", "munmap"):
            has_changed = call.arguments[0] in self._places
        else:
            has_changed = name in ("io_uring_setup", "io_setup", "io_destroy")
        if has_changed:
            self.forget()
        return has_changed and self._telling_paths() != before

    def obeying_rights(self) -> str:
        """Name a facility that no guard may meet, if the program uses one."""
        if not (self._has_hidden_ring or self._has_asked):
            threads = list(islice(self._injector.injectable_threads(), _MOST_ASKED))
            self._has_hidden_ring, self._has_asked = any(map(self._has_ring, threads)), True
        if self._has_hidden_ring:
            return "io_uring"
        paths = self._telling_paths()
        return next((n for n, form in _OBEYING_RIGHTS.items() if any(map(form.match, paths))), "")

    def _has_ring(self, tracee: Tracee) -> bool:
        """Have a thread enter each ring that it may have registered, with nothing to do there."""
        for index in range(_REGISTERED_RINGS):
            try:
                with self._injector.borrow(tracee) as remote:
                    remote.call("io_uring_enter", index, 0, 0, _REGISTERED_RING, 0, 0)
            except CallFailed as error:
                if error.errno != errno.EBADF:  # It has never used a ring.
                    return False
            else:
                return True
        return False

    def are_present(self) -> bool:
        return self._has_hidden_ring or bool(self._telling_paths())

    def _telling_paths(self) -> set[bytes]:
        if self._paths is None:
            paths = self._space.descriptors.paths(self._space.live_tid())
            paths.update((region.start, region.path) for region in self._space.regions())
            self._places = {place for place, path in paths.items() if is_telling(path)}
            self._paths = {paths[place] for place in self._places}
        return self._paths


def _uses_hidden_ring(tracee: Tracee, call: Call) -> bool:
    if call.name == "io_uring_setup":
        return bool(tracee.read_words(call.arguments[1], 3, 4)[2] & _REGISTERED_ONLY)
    return call.name == "io_uring_enter" and bool(call.arguments[3] & _REGISTERED_RING)


def is_telling(path: bytes) -> bool:
    return path.startswith(_AIO_RING) or any(form.match(path) for form in _OBEYING_RIGHTS.values())
