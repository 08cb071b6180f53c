"""A group changes protocol with its first member of the consumer protocol, and back after its last."""

from cordwood.coordinator.machine import Step
from cordwood.groups import consumer_protocol
from cordwood.groups.classic.group import ClassicGroup, Limits
from cordwood.groups.consumer import stored
from cordwood.groups.consumer.group import ConsumerGroup
from cordwood.groups.consumer.member import Assignment, ClassicTerms, Member, Terms
from cordwood.groups.consumer_protocol import CONSUMER
from cordwood.groups.group import Catalog
from cordwood.groups.messages import GroupState, GroupView, MemberView
from cordwood_client.errors import GroupIdNotFound


def upgraded(step: Step, old: ClassicGroup, catalog: Catalog) -> ConsumerGroup:
    """Each member keeps its partitions, and its generation becomes its epoch."""
    if old.members and (why := _why_not(old, catalog)):
        raise GroupIdNotFound(f"Cannot upgrade classic group {old.id} to consumer group, because {why}.")
    epoch = max(1, old.generation) if old.members else 1
    group = ConsumerGroup(old.id, catalog, stored.Saved(epoch, epoch))
    old.erase(step)
    step.writes.append(stored.assignment_epoch(old.id, epoch, step.now_ms))
    for each in old.members.values():
        asked = each.terms
        topics = frozenset(consumer_protocol.subscribed_topics(next(iter(asked.protocols.values()))) or ())
        classic = ClassicTerms(asked.session_timeout_ms, asked.protocols)
        names = asked.instance_id, None, asked.client_id, asked.client_host
        terms = Terms(*names, topics, rebalance_timeout_ms=asked.rebalance_timeout_ms, classic=classic)
        held = set(filter(group.is_free, group.by_id(consumer_protocol.assigned_partitions(each.assignment))))
        current = Assignment(
            old.generation, old.generation, assigned=dict.fromkeys(sorted(held), old.generation)
        )
        group.add(step, Member(each.id, terms, current, held))
    group.resume(step)
    return group


def downgraded(step: Step, old: ConsumerGroup, limits: Limits) -> ClassicGroup:
    """For one whose members are all classic. They join again, and their leader assigns."""
    classic = {each.id: each.terms.classic for each in old.members.values() if each.terms.classic}
    offers = [each.protocols for each in classic.values()]
    protocol = next(
        (name for name in offers[0] if all(name in each for each in offers)), next(iter(offers[0]))
    )
    members = tuple(
        MemberView(
            each.id,
            each.terms.instance_id,
            each.terms.client_id,
            each.terms.client_host,
            each.terms.rebalance_timeout_ms,
            classic[each.id].session_timeout_ms,
            classic[each.id].protocols.get(protocol, b""),
            old.encoded(each),
        )
        for each in old.members.values()
    )
    # Most members have this one, and so are told to join again instead of that they have lost all.
    generation = max(each.current.epoch for each in old.members.values())
    view = GroupView(
        GroupState.STABLE, CONSUMER, generation, protocol, members[0].member_id, step.now_ms, members
    )
    group = ClassicGroup(old.id, limits, view)
    old.erase(step)
    group.save(step)
    group.resume(step)
    group.rebalance(step)
    return group


def _why_not(old: ClassicGroup, catalog: Catalog) -> str | None:
    config = catalog.config(old.id)
    if not config.may_upgrade:
        return "group.consumer.migration.policy forbids it. Stop its members first"
    if old.protocol_type != CONSUMER or old.subscribed_topics() is None:
        return "its members are not consumers. Use another group.id"
    if any(consumer_protocol.has_user_data(each.assignment) for each in old.members.values()):
        return "it uses an assignor of its own. Change to a built-in one first"
    if len(old.members) >= config.max_size:
        return "it would exceed group.consumer.max.size"
    return None
