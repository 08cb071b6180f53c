"""Knows the brokers and leaders, routes each request to the right one, and retries."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote

from cordwood_client.errors import (
    BrokerNotAvailable,
    CordwoodError,
    LeaderNotAvailable,
    NetworkError,
    RequestTimedOut,
    UnknownTopicOrPartition,
)
from cordwood_client.model import Broker, Reply, Topic, TopicPartition, from_fields
from cordwood_client.settings import ClientSettings, ConsumerSettings
from cordwood_client.transport.addresses import Address
from cordwood_client.transport.http import PROBE_TIMEOUT_MS, Request, Transport, error_in, partition_path

T = TypeVar("T")

_FIRST_CONTACT_S = 3.0
"""How long to keep trying addresses that accept connections but have never answered."""


def backoff_delays(settings: ClientSettings) -> Iterator[float]:
    """Seconds to wait before each retry: doubling, and spread so that clients do not return together."""
    delay_ms = settings.retry_backoff_ms
    while True:
        yield min(delay_ms, settings.retry_backoff_max_ms) * random.uniform(0.8, 1.2) / 1000
        delay_ms = min(delay_ms * 2, settings.retry_backoff_max_ms)


def _with_newest_leaders(told: Topic, known: Topic | None) -> Topic:
    """Brokers hear of elections at different times. Going back to a deposed leader would show the past."""
    if known is None or known.id != told.id:
        return told
    pairs = zip(told.partitions, known.partitions, strict=False)
    newest = [max(pair, key=lambda each: each.leader_epoch) for pair in pairs]
    return replace(told, partitions=(*newest, *told.partitions[len(newest) :]))


class Cluster:
    def __init__(self, bootstrap: tuple[Address, ...], settings: ClientSettings) -> None:
        self.brokers: dict[int, Broker] = {}
        self.topics: dict[str, Topic] = {}
        self.request_timeout_ms = settings.request_timeout_ms
        self._settings = settings
        self._transport = Transport(settings)
        self._bootstrap = bootstrap
        self._unidentified = set(bootstrap)
        # A broker that answered at an address is used there, whatever it advertises: a proxy may lie between.
        self._reached_at: dict[int, Address] = {}
        self._fresh_until: dict[str, float] = {}
        self._informant: Address | None = None
        self._misleads: Counter[Address | None] = Counter()
        """A broker that is cut off from the rest repeats old news for ever, so others get a turn."""
        self._refreshing = asyncio.Lock()
        self._identifying = asyncio.Lock()

    async def close(self) -> None:
        await self._transport.close()

    async def retry(
        self, attempt: Callable[[], Awaitable[T]], timeout_ms: float | None = None, *, is_change: bool = False
    ) -> T:
        """Repeat `attempt` while it fails in a way that may pass. The last failure is the one raised.

        A change that timed out is not repeated: it may still land, and the broker has said what it awaits.
        """
        if timeout_ms is None:
            timeout_ms = self._settings.default_api_timeout_ms
        deadline = time.monotonic() + timeout_ms / 1000
        delays = backoff_delays(self._settings)
        while True:
            try:
                return await attempt()
            except CordwoodError as error:
                if is_change and isinstance(error, RequestTimedOut):
                    raise
                delay = next(delays)
                # Before first contact, the likely cause is a wrong address or no broker: say so at once.
                if not error.retriable or not self.brokers or time.monotonic() + delay > deadline:
                    raise
            await asyncio.sleep(delay)

    async def refresh(
        self, names: Collection[str] | None, *, auto_create: bool = False
    ) -> dict[str, Topic | CordwoodError]:
        """Ask any broker about these topics (None: all of them), and about the brokers."""
        body = {} if names is None else {"topics": list(names), "auto_create": auto_create}
        timeout_ms = None if auto_create else min(PROBE_TIMEOUT_MS, self.request_timeout_ms)
        request = Request("POST", "/v1/metadata", body, timeout_ms)
        address, reply = await (self._ask_each(request) if self.brokers else self._first_contact(request))
        self._learn_brokers(address, reply)
        self._informant = address
        self._misleads[address] += reply.get("stale", False)
        found = {entry["name"]: error_in(entry) or Topic.from_reply(entry) for entry in reply["topics"]}
        for name in found.keys() | (self.topics if names is None else names):
            topic = found.get(name)
            if isinstance(topic, Topic):
                self.topics[name] = found[name] = _with_newest_leaders(topic, self.topics.get(name))
                self._fresh_until[name] = time.monotonic() + self._settings.metadata_max_age_ms / 1000
            elif topic is None or not topic.retriable:
                self.topics.pop(name, None)
                self.distrust(name)
        return found

    async def topic(self, name: str, *, auto_create: bool = False) -> Topic:
        """The topic, from the cache while that is fresh."""
        if not self._is_fresh(name):
            async with self._refreshing:  # Of the many partitions that may wait here, one asks.
                if not self._is_fresh(name):
                    topic = (await self.refresh([name], auto_create=auto_create))[name]
                    if isinstance(topic, CordwoodError):
                        raise topic
        return self.topics[name]

    async def topic_with(self, partition: TopicPartition, *, auto_create: bool = False) -> Topic:
        """The partition's topic, once it is known to have that partition."""
        cached = self.topics.get(partition.topic)
        if cached is not None and partition.partition >= len(cached.partitions):
            self.distrust(partition.topic)
        topic = await self.topic(partition.topic, auto_create=auto_create)
        if not 0 <= partition.partition < len(topic.partitions):
            raise UnknownTopicOrPartition(
                f"Topic {topic.name!r} has no partition {partition.partition}. "
                f"Choose one from 0 to {len(topic.partitions) - 1}."
            )
        return topic

    def known_leader(self, partition: TopicPartition) -> int | None:
        topic = self.topics.get(partition.topic)
        if topic is None or partition.partition >= len(topic.partitions):
            return None
        return topic.partitions[partition.partition].leader

    def distrust(self, name: str) -> None:
        """Ask about the topic again before the next request for it."""
        self._fresh_until.pop(name, None)

    def doubt_leaders(self, name: str) -> None:
        """A leader was not where we were told. Ask again, and another broker if there is one."""
        self._misleads[self._informant] += 1
        self._informant = None
        self.distrust(name)

    async def send_to_any(self, request: Request) -> Reply:
        if not self.brokers:
            await self.refresh([])
        try:
            return (await self._ask_each(request, pass_over=(BrokerNotAvailable,)))[1]
        except BrokerNotAvailable:
            await self.refresh([])  # The brokers may have moved.
            raise

    async def send_to_broker(self, node_id: int, request: Request) -> Reply:
        return await self._transport.send(await self._locate(node_id), request)

    async def send_to_leader(
        self, partition: TopicPartition, request: Request, *, auto_create: bool = False
    ) -> Reply:
        await self.topic_with(partition, auto_create=auto_create)
        try:
            leader = self.known_leader(partition)
            if leader is None:
                raise LeaderNotAvailable(f"Partition {partition} has no leader. Start one of its brokers.")
            return await self.send_to_broker(leader, request)
        except UnknownTopicOrPartition as error:
            # A leader may be the last to hear of a new topic. If it is gone, the next metadata says so.
            self.doubt_leaders(partition.topic)
            raise LeaderNotAvailable(str(error)) from None
        except CordwoodError as error:
            if error.retriable:
                self.doubt_leaders(partition.topic)
            raise

    async def call_leader(
        self, partition: TopicPartition, method: str, path: str, body: Reply | None = None
    ) -> Reply:
        """Make a request for a path under the partition's own, with retries."""
        request = Request(method, partition_path(partition) + path, body)
        return await self.retry(lambda: self.send_to_leader(partition, request), is_change=method != "GET")

    async def offset(self, partition: TopicPartition, at: str | int) -> int | None:
        """The offset at `earliest`, `latest`, `max-timestamp` or a time; None if there is none."""
        path = f"/offset?at={quote(str(at))}"
        if isinstance(self._settings, ConsumerSettings):
            path += f"&isolation_level={self._settings.isolation_level}"
        offset: int | None = (await self.call_leader(partition, "GET", path))["offset"]
        return offset

    async def edge_offset(self, partition: TopicPartition, edge: str) -> int:
        """The `earliest` or `latest` offset, which even an empty log has."""
        offset = await self.offset(partition, edge)
        assert offset is not None
        return offset

    async def reset_offset(self, partition: TopicPartition, reset: str | int) -> int:
        """Where `auto.offset.reset` leads: an edge, or the first record of the last so many milliseconds."""
        if isinstance(reset, str):
            return await self.edge_offset(partition, reset)
        end = await self.edge_offset(partition, "latest")  # First, or a record written meanwhile is skipped.
        found = await self.offset(partition, max(0, time.time_ns() // 1_000_000 - reset))
        return end if found is None else found

    def _is_fresh(self, name: str) -> bool:
        return time.monotonic() < self._fresh_until.get(name, 0)

    async def _first_contact(self, request: Request) -> tuple[Address, Reply]:
        deadline = time.monotonic() + _FIRST_CONTACT_S
        delays = backoff_delays(self._settings)
        while True:
            try:
                return await self._ask_each(request)
            except (BrokerNotAvailable, NetworkError, RequestTimedOut) as error:
                if self._transport.refusing.issuperset(self._bootstrap) or time.monotonic() > deadline:
                    remedy = "Start one with 'cordwood serve', or check the address."
                    if not self._transport.refusing:
                        remedy = (
                            "Check the address, and security.protocol if the listener uses TLS. With Apache "
                            "Kafka, only plan, apply, explain and a topic's configs --dry-run work."
                        )
                    raise BrokerNotAvailable(f"{error} {remedy}") from None
            await asyncio.sleep(next(delays))

    async def _ask_each(
        self,
        request: Request,
        pass_over: tuple[type[CordwoodError], ...] = (BrokerNotAvailable, NetworkError, RequestTimedOut),
    ) -> tuple[Address, Reply]:
        """Try the addresses in turn, the likeliest first, until one answers."""
        known = [*self._reached_at.values(), *self._bootstrap, *map(self._address_of, self.brokers)]
        failures = []
        doubted = self._transport.in_doubt
        for address in sorted(dict.fromkeys(known), key=lambda each: (each in doubted, self._misleads[each])):
            try:
                return address, await self._transport.send(address, request)
            except pass_over as error:
                failures.append(str(error))
        raise BrokerNotAvailable(" ".join(failures))

    def _learn_brokers(self, address: Address, reply: Reply) -> None:
        for broker in (brokers := [from_fields(Broker, entry) for entry in reply["brokers"]]):
            if self.brokers.get(broker.id, broker) != broker:  # It has moved.
                self._reached_at.pop(broker.id, None)
                self._unidentified.update(self._bootstrap)
        self.brokers = {broker.id: broker for broker in brokers}
        self._reached(reply["node_id"], address)

    def _reached(self, node_id: int, address: Address) -> None:
        self._reached_at = {node: other for node, other in self._reached_at.items() if other != address}
        self._reached_at[node_id] = address
        self._unidentified.discard(address)

    def _address_of(self, node_id: int) -> Address:
        broker = self.brokers[node_id]
        return self._reached_at.get(node_id) or Address(broker.host, broker.port)

    async def _locate(self, node_id: int) -> Address:
        """Where to send to a broker: a bootstrap address that leads to it, else the one it advertises."""
        if node_id not in self._reached_at and self._unidentified:
            async with self._identifying:
                await self._identify_bootstrap(node_id)
        if node_id not in self.brokers:
            raise BrokerNotAvailable(f"Broker {node_id} is not running. Start it, or use another.")
        return self._address_of(node_id)

    async def _identify_bootstrap(self, node_id: int) -> None:
        # One that did not answer is asked again only when the advertised address has failed too.
        doubted = self._transport.in_doubt
        stuck = node_id in self.brokers and self._address_of(node_id) in doubted
        addresses = [address for address in self._unidentified if stuck or address not in doubted]
        answers = await asyncio.gather(*map(self._transport.identify, addresses), return_exceptions=True)
        for address, answer in zip(addresses, answers, strict=True):
            if isinstance(answer, int):
                self._reached(answer, address)
