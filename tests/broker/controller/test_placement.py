from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from cordwood.controller.placement import place


def spread(nodes, brokers):
    counts = Counter(nodes)
    return max(counts[node] for node in brokers) - min(counts[node] for node in brokers)


@given(st.integers(1, 60), st.sets(st.integers(0, 20), min_size=1, max_size=8), st.data())
def test_leaders_and_copies_are_even_whatever_exists(count, brokers, data):
    brokers = sorted(brokers)
    factor = data.draw(st.integers(1, len(brokers)))
    existing = data.draw(st.lists(st.lists(st.sampled_from(brokers), min_size=1, unique=True), max_size=5))
    placed = place(count, factor, brokers, existing)
    assert len(placed) == count
    assert all(len(set(each)) == len(each) == factor and set(each) <= set(brokers) for each in placed)
    assert spread((each[0] for each in placed), brokers) <= 1
    assert spread((node for each in placed for node in each), brokers) <= 1


def test_every_small_shape_is_even():
    for size in range(1, 8):
        for factor in range(1, size + 1):
            for count in range(1, 30):
                placed = place(count, factor, range(size), [])
                assert spread((node for each in placed for node in each), range(size)) <= 1, placed


@given(st.integers(1, 6), st.lists(st.integers(1, 7), max_size=20))
def test_many_small_topics_do_not_pile_up_on_one_leader(size, counts):
    placed = []
    for count in counts:
        placed += place(count, min(2, size), range(size), placed)
    assert spread((each[0] for each in placed), range(size)) <= 1


def test_a_dead_brokers_partitions_go_to_all_the_others():
    placed = place(36, 3, [1, 2, 3, 4], [])
    for leader in (1, 2, 3, 4):
        heirs = [each[1] for each in placed if each[0] == leader]
        assert spread(heirs, {1, 2, 3, 4} - {leader}) <= 1
