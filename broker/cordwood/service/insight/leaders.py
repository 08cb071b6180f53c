"""Puts a question to the leader of each partition, and answers those that come to this broker."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from functools import partial
from operator import itemgetter
from typing import Any, TypeVar

from cordwood import forecast
from cordwood.cleaner.entries import Cause
from cordwood.config import NEVER, resolve_broker, resolve_topic
from cordwood.forecast import Caveats, PartitionSnapshot, Reply, SharedLimit
from cordwood.metadata import history
from cordwood.node.group_positions import Positions
from cordwood.node.node import Node
from cordwood.peers.calls import FORECAST, FORECAST_MANY, TOPIC_LIMITS, ForecastRequest
from cordwood.replica.replica import Replica, await_commits
from cordwood.storage import LogView
from cordwood_client.errors import CordwoodError, RequestTimedOut

T = TypeVar("T")

_LIMITS_SECONDS = 1
_TURN_SECONDS = 1
_COMMIT_SECONDS = 1
_SCANS_AT_ONCE = 2  # The threads are shared with reads and with writes of metadata.


class Question(StrEnum):
    OUTLOOK = "outlook"
    OFFSET = "offset"
    KEY = "key"
    LOSS = "loss"
    HOLDINGS = "holdings"
    SURVEY = "survey"
    RECORDS = "records"


_BRIEF = (Question.SURVEY, Question.RECORDS)
"""Asked often or of many topics, so they wait neither for commits nor for other brokers."""


class Leaders:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._metadata = node.metadata
        self._scans = asyncio.Semaphore(_SCANS_AT_ONCE)
        self._congested = False
        """Somebody gave up waiting for a turn to scan, and no scan has ended since."""
        node.peers.serve(FORECAST, self._answer)
        node.peers.serve(FORECAST_MANY, self._answer_many)
        node.peers.serve(TOPIC_LIMITS, self._limits_here)

    async def ask(
        self,
        topic: str,
        indexes: Iterable[int],
        question: Question,
        about: object,
        positions: Positions | None = None,
    ) -> list[Reply]:
        """One reply for each partition, in order. One that cannot be had holds `error` and `message`."""
        return (await self.ask_many({topic: (indexes, positions or {})}, question, about))[topic]

    async def ask_many(
        self, topics: Mapping[str, tuple[Iterable[int], Positions]], question: Question, about: object
    ) -> dict[str, list[Reply]]:
        """Like `ask`, by topic, with one call to each leader."""
        metadata, peers = self._metadata, self._node.peers
        by_leader: dict[int, dict[str, ForecastRequest]] = {}
        for topic, (indexes, positions) in topics.items():
            for index in indexes:
                leader = metadata.state(metadata.partition(topic, index)).leader
                # Asked about a partition that nobody leads, this broker says why.
                requests = by_leader.setdefault(metadata.node_id if leader is None else leader, {})
                requests.setdefault(topic, ForecastRequest(topic, question, about, [])).partitions.append(
                    (
                        index,
                        {group: offsets[index] for group, offsets in positions.items() if index in offsets},
                    )
                )
        answers: dict[str, list[Reply]] = {topic: [] for topic in topics}

        async def ask_one(leader: int, requests: list[ForecastRequest]) -> None:
            try:
                if len(requests) == 1:  # Which a broker of format 1 knows too.
                    replies = [await peers.call_while_alive(leader, FORECAST, requests[0])]
                else:
                    replies = await peers.call_while_alive(leader, FORECAST_MANY, requests)
            except CordwoodError as error:
                replies = [_failures(each, error) for each in requests]
            for request, reply in zip(requests, replies, strict=True):
                answers[request.topic] += reply

        await asyncio.gather(*(ask_one(leader, list(each.values())) for leader, each in by_leader.items()))
        return {topic: sorted(each, key=itemgetter("partition")) for topic, each in answers.items()}

    async def forecast_soon(self, replica: Replica, question: Callable[[PartitionSnapshot], T]) -> T:
        """For a caller that must not wait behind long scans. It raises instead."""
        if not (self._congested and self._scans.locked()):
            with contextlib.suppress(TimeoutError):
                async with self._turn(_TURN_SECONDS):
                    return await self._forecast(replica, {}, Caveats(), question)
            self._congested = True
        raise RequestTimedOut("Other forecasts keep this broker busy. Try again.")

    @contextlib.asynccontextmanager
    async def _turn(self, patience_seconds: float | None = None) -> AsyncIterator[None]:
        async with asyncio.timeout(patience_seconds):
            await self._scans.acquire()
        try:
            yield
        finally:
            self._congested = False
            self._scans.release()

    async def _forecast(
        self,
        replica: Replica,
        positions: Mapping[str, int],
        caveats: Caveats,
        question: Callable[[PartitionSnapshot], T],
    ) -> T:
        """Ask something of one of this broker's logs, off the event loop and off the cleaner's thread."""
        node, log, state = self._node, replica.log, replica.state
        topic = log.name.rpartition("-")[0]
        removals = history.removals(self._metadata.store, replica.partition)
        known = self._metadata.topics_by_id.get(replica.partition.topic_id)
        was_erased_from = known is not None and history.was_erased_from(self._metadata.store, known)
        absent = [each for each in state.replicas if each not in state.isr]
        shared = list(self._shared_limits(replica))

        def with_view(view: LogView) -> T:
            until_ms = replica.cleaner_state.undoable_until_ms
            pacing = replace(node.cleaner.pacing(replica.cleaner_state), undoable_until_ms=until_ms)
            if (
                not absent and pacing.removable_below < NEVER
            ):  # Replicas that keep up compact when the leader does.
                pacing = replace(pacing, removable_below=NEVER, swept_ms=-1)
            snapshot = PartitionSnapshot(
                topic,
                replica.partition.partition,
                view,
                log.config,
                log.producer_snapshot(),
                pacing,
                node.cleaner.cadence,
                node.clock.now_ms(),
                positions,
                removals,
                absent,
                [each.message for each in list(replica.cleaner_state.backoffs.values())],
                caveats,
                replica.cleaner_state.reclaim._replace(requested_below=replica.cleaner_state.requested_below),
                shared,
                was_erased_from,
                log.written.bytes_per_second(node.clock.now_ms()),
            )
            return question(snapshot)

        return await replica.examine(with_view)

    def _shared_limits(self, replica: Replica) -> Iterator[SharedLimit]:
        node, config, budget = self._node, replica.log.config, replica.log.directory.budget
        if (cap := config.topic_cap) is not None and (
            usage := node.topic_caps.usage.get(replica.partition.topic_id)
        ):
            size_bytes, _, rate = usage
            yield SharedLimit(Cause.TOPIC_SIZE.value, cap, cap - size_bytes, size_bytes, rate)
        if (levels := budget.levels) and config.yields_to_budget:
            free, step = (
                levels.removal_starts - budget.used_bytes,
                levels.removal_starts - levels.removal_stops,
            )
            yield SharedLimit(Cause.BUDGET.value, levels.limit, free, *node.budget.usage(), step)

    async def _answer(self, request: ForecastRequest) -> list[Reply]:
        await self._node.refresh()
        return await self._answer_refreshed(request)

    async def _answer_many(self, requests: list[ForecastRequest]) -> list[list[Reply]]:
        await self._node.refresh()
        replies = []
        for request in requests:
            try:
                replies.append(await self._answer_refreshed(request))
            except CordwoodError as error:
                replies.append(_failures(request, error))
        return replies

    async def _answer_refreshed(self, request: ForecastRequest) -> list[Reply]:
        topic, question, about, partitions = request
        node, metadata = self._node, self._metadata
        ask = self._forecaster(topic, Question(question), about)
        await node.replicas.await_open(metadata.topic(topic).partitions)
        held = map(node.replicas.held.get, metadata.topic(topic).partitions)
        if question not in _BRIEF:
            await await_commits(filter(None, held), _COMMIT_SECONDS)
        if (topic_id := metadata.topic(topic).id) in node.topic_caps.usage:
            await node.topic_caps.applied()
        await node.holds.refresh([topic_id])
        if question in _BRIEF:
            caveats = Caveats(None if node.identity.clustered else ())
        elif question in (Question.LOSS, Question.HOLDINGS):  # They advise no command.
            caveats = Caveats()
        else:
            caveats = Caveats(await self._limits_elsewhere(topic))
        replies = []
        for index, positions in partitions:
            try:
                async with self._turn():
                    replica = node.replicas.leader(metadata.partition(topic, index))
                    if question == Question.RECORDS and replica.unapplied_erasers:
                        raise RequestTimedOut(f"Keys are being erased from {replica.log.name}. Try again.")
                    replies.append(await self._forecast(replica, positions, caveats, ask))
            except CordwoodError as error:
                replies.append(_failure(index, error))
        return replies

    async def _limits_elsewhere(self, topic: str) -> list[Mapping[str, int]] | None:
        """Those of the topic's other leaders. None if one of them does not tell."""
        metadata = self._metadata
        calls = (
            self._node.peers.call(each, TOPIC_LIMITS, topic, seconds=_LIMITS_SECONDS)
            for each in set(metadata.leaders(topic))
            if each is not None and each != metadata.node_id
        )
        try:
            return list(await asyncio.gather(*calls))
        except CordwoodError:
            return None

    async def _limits_here(self, topic: str) -> dict[str, int]:
        return forecast.limits_of(self._metadata.config(self._metadata.topic(topic).id))

    def _forecaster(self, topic: str, question: Question, about: Any) -> Callable[[PartitionSnapshot], Reply]:
        match question:
            case Question.OUTLOOK:
                return forecast.partition_outlook
            case Question.HOLDINGS:
                return forecast.partition_holdings
            case Question.SURVEY:
                return partial(forecast.partition_survey, with_notes=about)
            case Question.RECORDS:
                return partial(forecast.partition_records, query=forecast.RecordQuery(*about))
            case Question.OFFSET:
                return partial(forecast.explain_offset, offset=about)
            case Question.KEY:
                return partial(forecast.explain_key, key=about)
            case Question.LOSS:
                # Each leader has its own layers of settings, so each works out what the change means to it.
                layers = self._metadata.layers
                layers = replace(layers, cluster=about.get("cluster", layers.cluster))
                if about.get("node_id") == self._metadata.node_id:
                    layers = replace(layers, broker=about["broker"])
                config = resolve_topic(
                    about["overrides"], layers, internal=self._metadata.topic(topic).internal
                )
                return partial(
                    forecast.partition_loss,
                    config=config,
                    broker=resolve_broker(layers),
                    starts=dict(about.get("starts", ())),
                )


def _failures(request: ForecastRequest, error: CordwoodError) -> list[Reply]:
    return [_failure(index, error) for index, _ in request.partitions]


def _failure(index: int, error: CordwoodError) -> Reply:
    return {"partition": index, "error": error.name, "message": str(error)}
