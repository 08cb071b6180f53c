import random

import pytest

from cordwood.groups.consumer.assignors import ASSIGNORS, Subscriber, assign_ranges, assign_uniformly


def subscribers(subscriptions, targets=None):
    return [
        Subscriber(name, None, frozenset(topics), (targets or {}).get(name, set()))
        for name, topics in subscriptions.items()
    ]


def topics_of(**counts):
    return {name: (name, count) for name, count in counts.items()}


@pytest.mark.parametrize("assignor", ASSIGNORS)
def test_each_partition_goes_to_one_of_its_subscribers(assignor):
    for seed in range(300):
        chance, targets = random.Random(seed), {}
        for _ in range(3):
            topics = topics_of(**{name: chance.randint(1, 12) for name in chance.sample("abcde", 4)})
            members = {
                each: chance.sample("abcde", chance.randint(0, 5)) for each in chance.sample("mnopqr", 4)
            }
            targets = ASSIGNORS[assignor](subscribers(members, targets), topics)
            wanted = {name for each in members.values() for name in each} & topics.keys()
            everything = sorted((name, index) for name in wanted for index in range(topics[name][1]))
            assert sorted(each for share in targets.values() for each in share) == everything, seed
            for member, share in targets.items():
                assert {name for name, _ in share} <= {*members[member]}, seed
                for name, _ in share if assignor == "uniform" else ():
                    idlest = min(len(targets[each]) for each in members if name in members[each])
                    assert len(share) <= idlest + 1, seed


def test_uniform_moves_only_what_the_newcomer_takes_or_the_leaver_had():
    topics, targets, members = topics_of(a=17, b=13), {}, {}
    for count in range(1, 12):
        members[str(count)] = "ab"
        before, targets = targets, assign_uniformly(subscribers(members, targets), topics)
        assert all(targets[each] <= before[each] for each in before)
        assert len(targets[str(count)]) == 30 // count
    while len(members) > 1:
        members.pop(next(iter(members)))
        before, targets = targets, assign_uniformly(subscribers(members, targets), topics)
        assert all(targets[each] >= before[each] for each in members)


def test_range_splits_topics_of_one_size_alike_and_keeps_a_static_members_place():
    def shares(*members):
        asked = [Subscriber(name, instance, frozenset("ab"), set()) for name, instance in members]
        return assign_ranges(asked, topics_of(a=3, b=3))

    first = shares(("m", "one"), ("n", "two"))
    assert first == {"m": {("a", 0), ("a", 1), ("b", 0), ("b", 1)}, "n": {("a", 2), ("b", 2)}}
    assert shares(("n", "two"), ("z", "one"))["z"] == first["m"]
