"""Each fuzz target on its seeds and on a few changes to them. `make fuzz` does the long runs."""

import random

import pytest

import targets

MUTATIONS = 300


def mutated(seed, chance):
    data = bytearray(seed)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        byte = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
        data[at : at + chance.choice([0, 1, 1, 1, 1, 8])] = bytes([byte]) * chance.choice([0, 1, 1, 1, 1, 8])
    return bytes(data)


@pytest.mark.parametrize("name", targets.TARGETS)
def test_a_target_survives(name):
    target, chance = targets.load(name), random.Random(0)
    seeds = list(target.seeds())
    for data in (b"", *seeds, *(mutated(chance.choice(seeds), chance) for _ in range(MUTATIONS))):
        target.check(data)
