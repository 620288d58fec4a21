"""Chooses a random set of points for a process."""

import re
from random import Random
from typing import NamedTuple

from .survey import Survey

LIBC, PROGRAM = r"/libc\.so", r"/bin/(python3|stress-ng)"
# Most functions are never called, so these are chosen more often than their number warrants.
_BUSY = re.compile(
    r"""malloc|free|calloc|realloc|read|write|open|close|mmap|munmap|mremap|mprotect|poll|select
    |send(to|msg)?|recv(from|msg)?|accept4?|connect|socket|fcntl|ioctl|fstat|lseek|syscall|getpid
    |v?fork|_Fork|clone|execve|waitpid|kill|raise|sigaction|sigprocmask|siglongjmp|sched_yield
    |clock_gettime|clock_nanosleep|gettimeofday|__errno_location|sem_(post|wait|trywait|clockwait)
    |pthread_(create|self|kill|sigmask|mutex_lock|mutex_unlock|cond_signal|cond_timedwait)
    |PyEval_(SaveThread|RestoreThread)|PyErr_(CheckSignals|Occurred|SetObject)|PyLong_FromLong
    |_PyEval_EvalFrameDefault|PyObject_(GetAttr|Malloc|Free|Call)|PyDict_SetItem|PyTuple_New""",
    re.VERBOSE,
)
_FALSE = ";X3,220027"
_FALSE_WITH_A_LOOP = ";X8,2200200000220027"  # No pad takes a backward jump.
_BREAKS = {
    "break": (0, ""),
    "hbreak": (1, ""),
    "break if false": (0, _FALSE),
    "break if false, with no pad": (0, _FALSE_WITH_A_LOOP),
}
_WATCHES = {"watch": 2, "rwatch": 3, "awatch": 4}
_LENGTHS = (8, 40, 64, 64, 256, 1000, 4096, 10_000, 65_536)
_MORE_THAN_THE_TRIGGERS = 6


class Point(NamedTuple):
    kind: int
    address: int
    length: int
    condition: str
    meaning: str

    @property
    def packet(self) -> str:
        return f"{self.kind},{self.address:x},{self.length:x}"

    def __str__(self) -> str:
        return f"Z{self.packet} ({self.meaning})"


def choose_points(survey: Survey, random: Random) -> list[Point]:
    points = [_watch(survey, random) for _ in range(random.choice([0, 1, 1, 2, 3]))]
    for _ in range(random.randint(0 if points else 1, 4)):
        how = random.choice([*_BREAKS, "break if false"])
        points.append(_break(survey, random, how))
    if random.random() < 0.15:
        points += [_break(survey, random, "hbreak") for _ in range(_MORE_THAN_THE_TRIGGERS)]
    return list({point.packet: point for point in points if point}.values())


def _break(survey: Survey, random: Random, how: str) -> Point | None:
    functions = survey.functions(random.choice([LIBC, LIBC, PROGRAM])) or survey.functions(LIBC)
    busy = [name for name in functions if _BUSY.fullmatch(name)]
    if not functions:
        return None
    name = random.choice(busy if busy and random.random() < 0.8 else list(functions))
    kind, condition = _BREAKS[how]
    return Point(kind, functions[name], 1, condition, f"{how} at {name}")


def _watch(survey: Survey, random: Random) -> Point | None:
    places = _places_in_use(survey) if random.random() < 0.65 else _any_places(survey, random)
    if not places:
        return None
    place = random.choice(list(places))
    centre, length = random.choice(places[place]), random.choice(_LENGTHS)
    region = survey.data_holding(centre)
    # Bytes that are only near the busy ones make faults but few stops.
    miss = random.choice([0, 0, random.randint(-2048, 2048)])
    start = min(max(centre + miss - random.randrange(length), region.start), region.end - 1)
    how = random.choice(["watch", *_WATCHES])
    meaning = f"{how} near {place}, in {region.rights} {region.name or 'anonymous memory'}"
    return Point(_WATCHES[how], start, min(length, region.end - start), "", meaning)


def _places_in_use(survey: Survey) -> dict[str, list[int]]:
    places = {name: list(filter(survey.data_holding, at)) for name, at in survey.in_use.items()}
    return {name: addresses for name, addresses in places.items() if addresses}


def _any_places(survey: Survey, random: Random) -> dict[str, list[int]]:
    patterns = {"data": PROGRAM, "libc's data": LIBC, "heap": r"^\[heap|^$", "stack": r"^\[stack"}
    places = {
        place: [
            random.randrange(region.start, region.end)
            for region in survey.regions
            if region.rights == "rw" and re.search(pattern, region.name)
        ]
        for place, pattern in patterns.items()
    }
    return {name: addresses for name, addresses in places.items() if addresses}
