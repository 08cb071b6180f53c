"""The settings that decide what a live Kafka removes, as each of its brokers would resolve them."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from cordwood.cli.live_kafka.cluster import KafkaCluster, result_of
from cordwood.config import BrokerLayers, ConfigSource, TopicConfig, resolve_topic
from cordwood.config.removal_keys import BROKER_KEYS, TOPIC_KEYS, only
from cordwood.config.table import TOPIC
from cordwood.config.values import render
from cordwood.forecast.bounds import Threats, threats_of
from cordwood_client.errors import CordwoodError

_CHECK_INTERVAL = "log.retention.check.interval.ms"
_USUAL_CHECK_MS = 300_000
_DEFAULTS = {name: render(each.value) for name, each in BrokerLayers({}).topic_defaults.items()}
_LAYERS = {
    ConfigSource.DYNAMIC_BROKER_CONFIG: "broker",
    ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG: "cluster",
}
_DEFAULTS_UNKNOWN = (
    "The brokers' defaults, which would then apply, cannot be read, so all records are counted."
)
_TIERED = "A change of tiered storage can remove what is stored remotely, so all records are counted."


class KafkaSettings:
    def __init__(self, cluster: KafkaCluster) -> None:
        self._cluster = cluster
        self._topics: dict[str, Any] = {}

    def ask_about(self, topics: Iterable[str]) -> None:
        """Saves a request for each."""
        self._topics |= self._cluster.configs("topic", [each for each in topics if each not in self._topics])

    def entries(self, topic: str) -> Mapping[str, Any]:
        self._cluster.partitions(topic)
        self.ask_about([topic])
        entries: Mapping[str, Any] = result_of(self._topics[topic])
        return entries

    def overrides(self, topic: str) -> dict[str, str]:
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG
        return {name: each.value or "" for name, each in self.entries(topic).items() if each.source == own}

    def config(self, topic: str) -> TopicConfig:
        return resolve_topic(only(TOPIC_KEYS, self.overrides(topic)), self._inherited(topic))

    @property
    def check_interval_ms(self) -> int:
        intervals = (int(each[_CHECK_INTERVAL].value) for each in self._brokers if _CHECK_INTERVAL in each)
        return max(intervals, default=_USUAL_CHECK_MS)

    def threats(self, topic: str, overrides: Mapping[str, str]) -> tuple[Threats, TopicConfig]:
        """Of these taking the place of its overrides, under the broker that is worst for it."""
        before = self.overrides(topic)
        old, new, found = only(TOPIC_KEYS, before), only(TOPIC_KEYS, overrides), Threats()
        every = [self._inherited(topic), *(_layers(each.items()) for each in self._brokers)]
        for layers in every[1:] or every:
            found = found.joined(threats_of(resolve_topic(old, layers), resolve_topic(new, layers)))
        if not self._brokers and any("segment" not in name for name in old.keys() - new.keys()):
            found = Threats(any_record=_DEFAULTS_UNKNOWN)
        if any(
            before.get(name) != overrides.get(name)
            for name in {*before, *overrides}
            if name.startswith("remote.")
        ):
            found = Threats(any_record=_TIERED)
        return found, resolve_topic(new, every[-1])

    @cached_property
    def _brokers(self) -> list[Mapping[str, Any]]:
        """Empty unless all of them tell."""
        try:
            asked = self._cluster.configs("broker", map(str, self._cluster.metadata.brokers))
            return [result_of(each) for each in asked.values()]
        except CordwoodError:
            return []

    def _inherited(self, topic: str) -> BrokerLayers:
        """As far as the topic's own description shows them."""
        entries = (
            (TOPIC[name].broker or "", each)
            for name, each in self.entries(topic).items()
            if name in TOPIC_KEYS
            and each.source != ConfigSource.DYNAMIC_TOPIC_CONFIG
            # Kafka calls a value the default even if it comes from another form, such as hours.
            and each.value is not None
            and (each.source != ConfigSource.DEFAULT_CONFIG or each.value != _DEFAULTS.get(name))
        )
        return _layers(entries, with_defaults=True)


def _layers(entries: Iterable[tuple[str, Any]], *, with_defaults: bool = False) -> BrokerLayers:
    layers: dict[str, dict[str, str]] = {"static": {"cordwood.mode": "kafka"}, "cluster": {}, "broker": {}}
    for name, entry in entries:
        if (
            name in BROKER_KEYS
            and entry.value is not None
            and (with_defaults or entry.source != ConfigSource.DEFAULT_CONFIG)
        ):
            layers[_LAYERS.get(entry.source, "static")][name] = entry.value
    return BrokerLayers(**layers)
