import random
from collections import Counter

import pytest
from fuzz.differential import compare, seeds
from fuzz.mutations import mutate


@pytest.mark.parametrize("number", range(len(seeds())))
def test_the_reader_agrees_with_protobuf(number):
    rng, seed, outcomes = random.Random(number), seeds()[number], Counter()
    for _ in range(300):
        data = seed
        for _ in range(3):
            data = mutate(data, rng)
            outcomes[compare(data)] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 100


def test_every_truncation_is_read_or_refused():
    seed = seeds()[1]
    outcomes = Counter(compare(seed[:length]) for length in range(len(seed) + 1))
    assert outcomes["read"] == 2  # whole, and without its opset
