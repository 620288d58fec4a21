"""Prefixes that run a command as an ordinary user."""

import os
from pathlib import Path

from ..rig import Rig

NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
# The checkout and its Python may be root's alone. This right gives nothing over ptrace or perf.
WITH_FILES = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
WITHOUT_CAPABILITIES = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")


def has_other_users() -> bool:
    """If the script was not started by root, its namespace has one user, who only seems root."""
    return Path("/proc/self/uid_map").read_text().split()[2] != "1"


def as_user() -> tuple[str, ...]:
    return AS_NOBODY if has_other_users() else WITHOUT_CAPABILITIES


def as_anyone_but_root() -> tuple[str, ...]:
    """For a program that refuses to run under the id 0."""
    return AS_NOBODY if has_other_users() else ("unshare", f"--map-user={NOBODY}")


def as_user_without_perf(rig: Rig) -> tuple[str, ...]:
    files = WITH_FILES if has_other_users() else ()
    return (*as_user(), *files, rig.program("no_perf", "O2"))


def make_home(path: Path) -> None:
    """Make a directory that the ordinary user can reach and write to."""
    path.parent.chmod(0o711)
    path.mkdir()
    if has_other_users():
        os.chown(path, NOBODY, NOBODY)
