"""Takes inherited traps out of a forked child whose memory the kernel denies us.

We cannot write there, but the child can drop its copy of a page and so get the file's again.
"""

from contextlib import closing
from mmap import MADV_DONTNEED

from stub.targets.api.target import FileSystem
from stub.targets.linux.inject.confinement import CallFailed
from stub.targets.linux.inject.injector import Injector
from stub.targets.linux.tracee import AddressSpace, Tracee
from stub.targets.spans import PAGE, holding, pages, span


def drop_traps(injector: Injector, child: Tracee, parent: AddressSpace, files: FileSystem) -> None:
    """Raise CallFailed, after dropping the others, if one has to stay."""
    spans = (pages(span(at, len(each.code))) for at, each in parent.traps.planted.items())
    touched = {page for each in spans for page in each[::PAGE]}
    if clean := [page for page in touched if _is_as_in_file(parent, page, files)]:
        with injector.borrow(child) as remote:
            for page in clean:
                remote.call("madvise", page, PAGE, MADV_DONTNEED)
    if changed := touched.difference(clean):
        raise CallFailed(f"the page at {min(changed):#x} differs from its file in other ways too")


def _is_as_in_file(space: AddressSpace, page: int, files: FileSystem) -> bool:
    region = holding(space.regions(), page)
    if region is None or not region.path.startswith(b"/"):
        return False
    try:
        with closing(files.open(region.path)) as file:
            content = file.read(region.offset + page - region.start, PAGE)
    except OSError:
        return False
    return space.read(page, PAGE) == content.ljust(PAGE, b"\0")
