from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from cordwood.cleaner import PartitionId
from cordwood.controller.placement import place
from cordwood.controller.rebalance import balanced, confined


def topics(*assignments):
    return {
        PartitionId(f"t{at}", index): each
        for at, rows in enumerate(assignments)
        for index, each in enumerate(rows)
    }


def spread(nodes, racks):
    counts = Counter(nodes)
    return max(counts[node] for node in racks) - min(counts[node] for node in racks)


def copies(before, after):
    return sum(len(set(after[each]) - set(before[each])) for each in before)


@given(
    st.integers(1, 5),
    st.integers(0, 3),
    st.integers(1, 3),
    st.lists(st.integers(1, 30), min_size=1, max_size=3),
)
def test_new_brokers_get_an_even_share_and_nothing_else_moves(old, new, factor, sizes):
    factor, racks, before = min(factor, old), dict.fromkeys(range(old + new)), {}
    for at, size in enumerate(sizes):
        placed = place(size, factor, range(old), before.values())
        before |= {PartitionId(f"t{at}", index): each for index, each in enumerate(placed)}
    after = balanced(before, racks)
    holds = Counter(node for each in before.values() for node in each)
    assert all(len(set(each)) == factor for each in after.values())
    assert spread([node for each in after.values() for node in each], racks) <= 1
    now = Counter(node for each in after.values() for node in each)
    assert copies(before, after) == (now - holds).total()
    assert balanced(after, racks) == after


def test_leaders_are_evened_out_without_copying_even_where_a_lead_must_be_passed_on():
    before = topics([(1, 2), (1, 2), (2, 3), (1, 2), (2, 3), (3, 1), (3, 1), (1, 3), (2, 3)])
    after = balanced(before, dict.fromkeys((1, 2, 3)))
    assert (copies(before, after), Counter(each[0] for each in after.values())) == (0, {1: 3, 2: 3, 3: 3})


def test_each_topic_gives_a_new_broker_some():
    before = topics([(1,)] * 50, [(1,)] * 4)
    moved = Counter(
        each.topic_id for each, (node,) in balanced(before, {1: None, 2: None}).items() if node == 2
    )
    assert set(moved) == {"t0", "t1"}


def test_replicas_share_no_rack_when_placed_drained_or_balanced():
    racks = {1: "a", 2: "a", 3: "b", 4: "b", 5: "c", 6: "c"}
    placed = topics(place(12, 3, list(racks), [], racks))
    without_one = {node: rack for node, rack in racks.items() if node != 1}
    drained = confined(placed, dict.fromkeys(placed, 3), without_one, without_one)
    crowded = balanced(topics([(1, 2, 3)] * 6), racks)
    for plan in (placed, drained, crowded):
        assert all({racks[node] for node in each} == set("abc") for each in plan.values())
    assert copies(placed, drained) == sum(1 in each for each in placed.values())
    assert spread([node for each in crowded.values() for node in each], racks) == 0


def test_a_running_broker_is_chosen_before_an_emptier_one_that_is_down():
    before = topics([(1, 2), (3, 2)])
    assert confined(before, {("t0", 0): 2}, dict.fromkeys((2, 3, 4)), {2, 3}) == {("t0", 0): (3, 2)}
