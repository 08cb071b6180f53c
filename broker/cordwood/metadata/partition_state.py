"""Who leads a partition and who is in sync, and every rule by which that changes. All of it is pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cordwood.config import TopicConfig
from cordwood_client.errors import (
    ElectionNotNeeded,
    EligibleLeadersNotAvailable,
    InvalidRequest,
    PreferredLeaderNotAvailable,
)

_OF_REASSIGNMENT = ("original", "target", "retired")


class Offer(NamedTuple):
    """What a replica holds, stated when no replica is sure to hold everything. The greatest wins."""

    epoch: int
    end_offset: int
    node_id: int

    @staticmethod
    def awaited(node_id: int) -> "Offer":
        """Beats any other, so nobody is elected until that broker has started and put its own in place."""
        return Offer(2**31, 0, node_id)


@dataclass(frozen=True, slots=True)
class PartitionState:
    replicas: tuple[int, ...]
    """The preferred leader first. During a reassignment: its target, and then those that are to go."""
    isr: tuple[int, ...]
    """Each holds every committed record. A subset of `replicas`, in their order."""
    leader: int | None = None
    """Always in `isr`."""
    epoch: int = -1
    """Raised by every election, so an epoch has one leader."""
    incarnation: int = 0
    """The leader's, when it was elected. After a restart it must be elected again."""
    eligible: tuple[int, ...] = ()
    """Out of sync, but holding all that is committed: the high watermark has stood still since (KIP-966)."""
    offers: tuple[Offer, ...] = ()
    """Empty while there is a leader."""
    unclean_epoch: int = -1
    """The last epoch whose leader may have lacked committed records."""
    original: tuple[int, ...] = ()
    target: tuple[int, ...] = ()
    """The replicas before and after the reassignment that is under way, if one is."""
    retired: tuple[int, ...] = ()
    """Brokers that have yet to delete a copy. One that is a replica again must do that first."""

    @staticmethod
    def of(first_replicas: tuple[int, ...], stored: Mapping[str, Any] | None) -> "PartitionState":
        if stored is None:
            return PartitionState(first_replicas, isr=first_replicas)
        return PartitionState(
            tuple(stored.get("replicas", first_replicas)),
            tuple(stored["isr"]),
            stored["leader"],
            stored["epoch"],
            stored["incarnation"],
            tuple(stored["eligible"]),
            tuple(Offer(*offer) for offer in stored["offers"]),
            stored["unclean_epoch"],
            *(tuple(stored.get(name, ())) for name in _OF_REASSIGNMENT),
        )

    def stored(self) -> dict[str, Any]:
        return {
            "replicas": list(self.replicas),
            "isr": list(self.isr),
            "leader": self.leader,
            "epoch": self.epoch,
            "incarnation": self.incarnation,
            "eligible": list(self.eligible),
            "offers": [list(offer) for offer in self.offers],
            "unclean_epoch": self.unclean_epoch,
            **{name: list(nodes) for name in _OF_REASSIGNMENT if (nodes := getattr(self, name))},
        }

    @property
    def intended(self) -> tuple[int, ...]:
        return self.target or self.replicas

    @property
    def adding(self) -> tuple[int, ...]:
        return tuple(node for node in self.target if node not in self.original)

    @property
    def removing(self) -> tuple[int, ...]:
        return self.replicas[len(self.intended) :]

    @property
    def is_under_replicated(self) -> bool:
        return not set(self.original or self.replicas).issubset(self.isr)

    def is_replica(self, node: int) -> bool:
        return node in self.replicas and node not in self.retired

    @property
    def trusted(self) -> tuple[int, ...]:
        """The replicas that hold every committed record."""
        return (*self.isr, *self.eligible)

    def min_isr(self, config: TopicConfig) -> int:
        """A replica that is still being copied must not raise it."""
        return min(config.min_insync_replicas, len(self.original or self.replicas))

    def can_commit(self, config: TopicConfig) -> bool:
        return len(self.isr) >= self.min_isr(config) and not self.eligible


def with_isr(state: PartitionState, isr: Collection[int], config: TopicConfig) -> PartitionState:
    members = tuple(node for node in state.replicas if node in isr)
    if members == state.isr and not (state.eligible or state.offers):
        return state
    stalled = len(members) < state.min_isr(config)
    eligible = tuple(node for node in state.replicas if stalled and node in state.trusted and node not in isr)
    return replace(state, isr=members, eligible=eligible, offers=())


def without_replica(state: PartitionState, offer: Offer, *, withheld: bool = False) -> PartitionState:
    """Without a replica that may have lost data. Its offer counts only if no trusted replica remains."""
    node = offer.node_id
    leader = None if state.leader == node else state.leader
    others = tuple(each for each in state.offers if each.node_id != node)
    return replace(
        state,
        leader=leader,
        isr=tuple(each for each in state.isr if each != node),
        eligible=tuple(each for each in state.eligible if each != node),
        # While there is a leader to copy from, an offer would not stay true.
        offers=() if leader is not None else others if withheld else (*others, offer),
    )


def has_unheard_replica(state: PartitionState, node: int, live: Collection[int]) -> bool:
    """Whether an election could pass over another replica without knowing what it holds."""
    return not {node, *live, *(offer.node_id for offer in state.offers)} >= set(state.replicas)


def without_full_disks(
    state: PartitionState, healthy: Collection[int], config: TopicConfig
) -> PartitionState:
    """With only the `healthy` replicas in sync, if they are enough to commit. The controller then elects."""
    isr = [node for node in state.isr if node in healthy]
    if not state.min_isr(config) <= len(isr) < len(state.isr):
        return state
    return replace(with_isr(state, isr, config), leader=state.leader if state.leader in isr else None)


def elect(
    state: PartitionState, live: Mapping[int, int], config: TopicConfig, *, rebalance: bool
) -> PartitionState:
    """What the controller makes of a partition, given the live brokers and their incarnations."""
    in_sync = [node for node in state.replicas if node in state.isr and node in live]
    if state.leader is not None and live.get(state.leader) == state.incarnation:
        if rebalance and in_sync[0] == state.replicas[0] != state.leader:
            return _elected(state, in_sync, live, config)
        return state if len(in_sync) == len(state.isr) else with_isr(state, in_sync, config)
    if candidates := in_sync or [node for node in state.eligible if node in live][:1]:
        return _elected(state, candidates, live, config)
    if (last_resort := _last_resort(state, live, config)) is not None:
        unclean = replace(state, isr=(), eligible=(), unclean_epoch=state.epoch + 1)
        return _elected(unclean, [last_resort], live, config)
    # The sets stay as they are: they say whom to wait for.
    return replace(state, leader=None)


def elect_on_request(
    state: PartitionState,
    live: Mapping[int, int],
    config: TopicConfig,
    *,
    unclean: bool,
    leader: int | None = None,
) -> PartitionState:
    """An operator asks for the preferred leader, for a certain one, or for any where there is none."""
    if (
        state.leader is not None
        if unclean
        else state.leader == (state.replicas[0] if leader is None else leader)
    ):
        raise ElectionNotNeeded(f"Broker {state.leader} leads it already.")
    if leader is not None:
        if leader not in state.replicas:
            raise InvalidRequest(f"Broker {leader} has no replica of it. Choose one of {state.replicas}.")
        if leader not in (in_sync := [node for node in state.isr if node in live]):
            raise PreferredLeaderNotAvailable(f"Broker {leader} is away or behind. Wait until it is in sync.")
        return _elected(state, sorted(in_sync, key=lambda node: node != leader), live, config)
    elected = elect(state, live, replace(config, unclean_leader_election_enable=unclean), rebalance=True)
    if unclean and elected.leader is None:
        raise EligibleLeadersNotAvailable(f"None of its brokers runs. Start one of {state.replicas}.")
    if not unclean and elected.leader != state.replicas[0]:
        raise PreferredLeaderNotAvailable(
            f"Broker {state.replicas[0]} is away or behind. Wait until it is in sync."
        )
    return elected


def reassigning(state: PartitionState, target: tuple[int, ...]) -> PartitionState:
    """New replicas join at once. None leaves before `reassigned`, not even one of an earlier target."""
    if target == state.intended:
        return state
    replicas = (*target, *(node for node in state.replicas if node not in target))
    isr, eligible = (tuple(node for node in replicas if node in each) for each in (state.isr, state.eligible))
    original = state.original or state.replicas
    return replace(state, replicas=replicas, isr=isr, eligible=eligible, original=original, target=target)


def reassigned(state: PartitionState, live: Mapping[int, int], config: TopicConfig) -> PartitionState:
    """End the reassignment, if its new replicas are in sync and as many copies stay so as it allows."""
    if not state.target or state.leader is None or not set(state.adding).issubset(state.isr):
        return state
    staying = [node for node in state.target if node in state.isr and node in live]
    in_sync_before = sum(node in state.isr for node in state.original)
    needed = max(1, in_sync_before, min(state.min_isr(config), len(state.isr)))
    if len(staying) < min(needed, len(state.target)):
        return state
    retired = tuple(sorted({*state.retired, *state.removing}))
    done = replace(state, replicas=state.target, original=(), target=(), retired=retired)
    if not state.removing:
        return done
    # A new epoch even for the same leader, so that no fetch by a copy that goes can count any more.
    return _elected(done, sorted(staying, key=lambda node: node != state.leader), live, config)


def without_retired(state: PartitionState, nodes: Collection[int]) -> PartitionState:
    """Those brokers have deleted their copies, or have left for good."""
    return replace(state, retired=tuple(node for node in state.retired if node not in nodes))


def _elected(
    state: PartitionState, isr: list[int], live: Mapping[int, int], config: TopicConfig
) -> PartitionState:
    return replace(
        with_isr(state, isr, config), leader=isr[0], epoch=state.epoch + 1, incarnation=live[isr[0]]
    )


def _last_resort(state: PartitionState, live: Mapping[int, int], config: TopicConfig) -> int | None:
    running = [node for node in state.replicas if node in live and node not in state.retired]
    if not state.trusted and state.offers:
        best = max(state.offers, key=lambda offer: (offer[:2], offer.node_id in live, offer.node_id))
        # An empty log must not win merely because a fuller one is switched off.
        awaited = running if best.end_offset else state.replicas
        if best.node_id in live and {offer.node_id for offer in state.offers} >= set(awaited):
            return best.node_id
    return running[0] if running and config.unclean_leader_election_enable else None
