import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordwood_client.consumer.assignors import ASSIGNORS, Subscriber, by_range, by_round_robin

TOPICS = st.sampled_from("tuv")


def shown(shares):
    return {member: " ".join(map(str, partitions)) for member, partitions in shares.items()}


def test_range_gives_the_first_members_the_extra_partitions():
    members = [Subscriber(name, None, ["t", "u"]) for name in "ba"]
    assert shown(by_range(members, {"t": 3, "u": 3})) == {"a": "t-0 t-1 u-0 u-1", "b": "t-2 u-2"}


def test_round_robin_passes_over_members_that_do_not_read_the_topic():
    members = [Subscriber("a", None, "t"), Subscriber("b", None, "tu"), Subscriber("c", None, "tuv")]
    expected = {"a": "t-0", "b": "u-0", "c": "u-1 v-0 v-1 v-2"}
    assert shown(by_round_robin(members, {"t": 1, "u": 2, "v": 3})) == expected


@pytest.mark.parametrize("assign", ASSIGNORS.values())
def test_static_members_are_ordered_by_instance_id(assign):
    members = [Subscriber("a", None, "t"), Subscriber("b", "second", "t"), Subscriber("c", "first", "t")]
    assert shown(assign(members, {"t": 3})) == {"c": "t-0", "b": "t-1", "a": "t-2"}


@pytest.mark.parametrize("assign", ASSIGNORS.values())
@given(st.lists(st.sets(TOPICS), min_size=1, max_size=5), st.dictionaries(TOPICS, st.integers(1, 7)))
def test_each_wanted_partition_goes_to_exactly_one_of_its_readers(assign, subscriptions, counts):
    members = [Subscriber(str(number), None, topics) for number, topics in enumerate(subscriptions)]
    shares = assign(members, counts)
    wanted = set().union(*subscriptions) & counts.keys()
    given_out = sorted(partition for share in shares.values() for partition in share)
    assert given_out == sorted((topic, index) for topic in wanted for index in range(counts[topic]))
    assert all(each.topic in member.topics for member in members for each in shares[member.member_id])
