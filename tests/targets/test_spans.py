import random

from stub.targets.spans import subtract


def test_subtracting_agrees_with_sets():
    rng = random.Random(9)
    for _ in range(300):
        edges = sorted(rng.sample(range(60), 8))
        holes = rng.sample([range(*edges[n : n + 2]) for n in range(0, 8, 2)], 4)
        whole = range(rng.randrange(60), rng.randrange(60))
        left = subtract([whole], holes)
        assert all(left)
        assert [a for piece in left for a in piece] == sorted(set(whole).difference(*holes))
