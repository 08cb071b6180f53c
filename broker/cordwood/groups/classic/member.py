"""One member of a group, and the replies that it is waiting for."""

import math
from dataclasses import dataclass, replace
from typing import Self

from cordwood.coordinator.machine import Step, Ticket
from cordwood.groups.messages import JoinRequest, MemberView
from cordwood_client.errors import CordwoodError


@dataclass(slots=True)
class Member:
    id: str
    terms: JoinRequest
    """Its latest request to join."""
    assignment: bytes = b""
    heard_at: float = 0
    joining: Ticket | None = None
    syncing: Ticket | None = None

    @classmethod
    def restored(cls, view: MemberView, protocol_type: str, protocol: str) -> Self:
        names = view.member_id, view.instance_id, view.client_id, view.client_host
        timeouts = view.session_timeout_ms, view.rebalance_timeout_ms
        terms = JoinRequest(*names, *timeouts, protocol_type, {protocol: view.metadata})
        return cls(view.member_id, terms, view.assignment)

    @property
    def instance_id(self) -> str | None:
        return self.terms.instance_id

    @property
    def expires_at(self) -> float:
        """A member that waits for a reply cannot send heartbeats, and needs none."""
        waits = self.joining is not None or self.syncing is not None
        return math.inf if waits else self.heard_at + self.terms.session_timeout_ms / 1000

    def offers_the_same(self, request: JoinRequest) -> bool:
        return list(self.terms.protocols.items()) == list(request.protocols.items())

    def accept(self, request: JoinRequest) -> None:
        """Take on new terms. Whether a member is static is settled when it first joins."""
        self.terms = replace(request, instance_id=self.instance_id)

    def answer_join(self, step: Step, outcome: object) -> None:
        if self.joining is not None:
            step.replies.append((self.joining, outcome))
            self.joining, self.heard_at = None, step.now

    def answer_sync(self, step: Step, outcome: object) -> None:
        if self.syncing is not None:
            step.replies.append((self.syncing, outcome))
            self.syncing, self.heard_at = None, step.now

    def turn_away(self, step: Step, error: CordwoodError) -> None:
        self.answer_join(step, error)
        self.answer_sync(step, error)

    def view(self, protocol: str | None) -> MemberView:
        terms = self.terms
        names = self.id, terms.instance_id, terms.client_id, terms.client_host
        metadata = b"" if protocol is None else terms.protocols.get(protocol, b"")
        return MemberView(
            *names, terms.rebalance_timeout_ms, terms.session_timeout_ms, metadata, self.assignment
        )
