"""The program is killed, exits or calls exec at a random moment. One server sees them all out."""

from collections import Counter
from contextlib import closing

from tests.rig.endings import WAYS, end_at_random
from tests.rig.subject import SOURCE, Subject

from .run import Run, read_output


def stress(run: Run) -> str:
    program, server, tally = run.build(*SOURCE), run.serve(), Counter[str]()
    for random in run.rounds():
        way = random.choice(WAYS)
        with closing(Subject(program)) as subject:
            end_at_random(server, subject, way, random)
        read_output(server)
        tally[way] += 1
    ways = ", ".join(f"{count} by {way}" for way, count in sorted(tally.items()))
    return f"{run.count} endings ({ways}), each reported"
