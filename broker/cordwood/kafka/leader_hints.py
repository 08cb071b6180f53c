"""Tells a client that asked the wrong broker who leads, which spares it a round of Metadata (KIP-951)."""

from cordwood.kafka.session import Session
from cordwood.protocol.codec import Message
from cordwood.service import Service
from cordwood_client.errors import CordwoodError, FencedLeaderEpoch, NotLeaderOrFollower, UnknownTopicId


class LeaderHints:
    """For one reply."""

    def __init__(self, service: Service, session: Session) -> None:
        self._service, self._listener = service, session.listener
        self._endpoints: dict[int, Message] = {}

    def current_leader(
        self, topic: str, index: int, error: CordwoodError, *, by_id: bool = False
    ) -> Message | None:
        if not isinstance(error, NotLeaderOrFollower | FencedLeaderEpoch):
            return None
        try:
            name = self._service.topics.name_of(topic) if by_id else topic
        except UnknownTopicId:
            return None
        if (leader := self._service.topics.leader_of(name, index, self._listener)) is None:
            return None
        self._endpoints[leader.node_id] = {
            "node_id": leader.node_id,
            "rack": leader.rack,
            **leader.address._asdict(),
        }
        return {"leader_id": leader.node_id, "leader_epoch": leader.epoch}

    @property
    def node_endpoints(self) -> list[Message] | None:
        return list(self._endpoints.values()) or None
