"""Creates, describes and changes topics and settings."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from cordwood_client.admin.access import AccessOperations
from cordwood_client.admin.backup import BackupOperations
from cordwood_client.admin.brokers import BrokerOperations
from cordwood_client.admin.erasure import ErasureOperations
from cordwood_client.admin.faults import FaultOperations
from cordwood_client.admin.groups import GroupAdmin
from cordwood_client.admin.insight import broker_config_path, config_changes
from cordwood_client.admin.transactions import TransactionAdmin
from cordwood_client.admin.undo import UndoOperations
from cordwood_client.client import Servers
from cordwood_client.errors import CordwoodError, InvalidRequest
from cordwood_client.model import (
    Broker,
    CleanResult,
    ConfigEntry,
    LogDir,
    Reply,
    Topic,
    TopicPartition,
    from_fields,
)
from cordwood_client.settings import AdminSettings, Properties, PropertyValue
from cordwood_client.transport.coordinator import path_of
from cordwood_client.transport.group_coordinator import partition_in
from cordwood_client.transport.http import WHILE_ALIVE, Request, error_in, topic_path

logger = logging.getLogger(__name__)

Assignment = Sequence[Sequence[int]]
"""For each partition, the ids of the brokers that hold it."""


class Admin(
    GroupAdmin,
    TransactionAdmin,
    AccessOperations,
    FaultOperations,
    ErasureOperations,
    UndoOperations,
    BrokerOperations,
    BackupOperations,
):
    """Administers a broker or a cluster. The broker's warnings are logged on `cordwood_client`."""

    def __init__(self, bootstrap_servers: Servers = None, config: Properties | None = None) -> None:
        super().__init__(bootstrap_servers, AdminSettings.from_properties(config or {}))

    async def brokers(self) -> list[Broker]:
        """The brokers that are running, by id."""
        await self._cluster.retry(lambda: self._cluster.refresh([]))
        return [broker for _, broker in sorted(self._cluster.brokers.items())]

    async def list_topics(self) -> list[str]:
        """The sorted names of the topics, without the internal ones."""
        return [topic.name for topic in await self.describe_topics() if not topic.internal]

    async def describe_topics(self) -> list[Topic]:
        """Every topic, by name, with the internal ones."""
        reply = await self._call(Request("GET", "/v1/topics"))
        return sorted(map(Topic.from_reply, reply["topics"]), key=lambda topic: topic.name)

    async def describe_topic(self, topic: str) -> Topic:
        return Topic.from_reply(await self._call(Request("GET", topic_path(topic))))

    async def create_topic(
        self,
        topic: str,
        partitions: int | None = None,
        replication_factor: int | None = None,
        *,
        config: Properties | None = None,
        assignment: Assignment | None = None,
        validate_only: bool = False,
    ) -> Topic:
        """Create a topic. What is left out takes the broker's default."""
        body = _given(
            name=topic,
            partitions=partitions,
            replication_factor=replication_factor,
            config=dict(config or {}),
            assignment=assignment,
            validate_only=validate_only,
        )
        return Topic.from_reply(await self._call(Request("POST", "/v1/topics", body)))

    async def add_partitions(
        self, topic: str, total: int, *, assignment: Assignment | None = None, validate_only: bool = False
    ) -> Topic:
        """Grow a topic to `total` partitions. `assignment` covers the new ones."""
        body = _given(count=total, assignment=assignment, validate_only=validate_only)
        reply = await self._call(Request("POST", f"{topic_path(topic)}/partitions", body))
        self._cluster.distrust(topic)
        return Topic.from_reply(reply)

    async def delete_topic(self, topic: str) -> None:
        await self._call(Request("DELETE", topic_path(topic)))
        self._cluster.distrust(topic)

    async def topic_config(self, topic: str) -> dict[str, PropertyValue | None]:
        """Every setting in force for the topic, with numbers as numbers."""
        return {entry.name: entry.typed_value for entry in await self.describe_topic_config(topic)}

    async def describe_topic_config(self, topic: str) -> list[ConfigEntry]:
        """Every setting in force for the topic, by name, with where each comes from."""
        return _entries(await self._call(Request("GET", f"{topic_path(topic)}/config")))

    async def describe_broker_config(self, broker_id: int | None) -> list[ConfigEntry]:
        """The settings of one broker or, given None, the defaults that were set for all."""
        return _entries(await self._call(Request("GET", broker_config_path(broker_id)), broker_id))

    async def alter_topic_config(
        self,
        topic: str,
        config: Properties | None = None,
        *,
        delete: Iterable[str] = (),
        append: Properties | None = None,
        subtract: Properties | None = None,
        validate_only: bool = False,
    ) -> dict[str, str]:
        """Change some settings, all or nothing, and return the overrides that the topic then has."""
        body = config_changes(config, delete, append, subtract) | {"validate_only": validate_only}
        return dict((await self._call(Request("PATCH", f"{topic_path(topic)}/config", body)))["overrides"])

    async def alter_broker_config(
        self,
        broker_id: int | None,
        config: Properties | None = None,
        *,
        delete: Iterable[str] = (),
        append: Properties | None = None,
        subtract: Properties | None = None,
        validate_only: bool = False,
    ) -> dict[str, str]:
        """Change settings of one broker or, given None, the defaults for all. Returns the overrides."""
        body = config_changes(config, delete, append, subtract) | {"validate_only": validate_only}
        reply = await self._call(Request("PATCH", broker_config_path(broker_id), body), broker_id)
        return dict(reply["overrides"])

    async def groups_with_config(self) -> list[str]:
        """The groups that have settings of their own."""
        return list((await self._call(Request("GET", "/v1/group-configs")))["groups"])

    async def describe_group_config(self, group_id: str) -> list[ConfigEntry]:
        return _entries(await self._call(Request("GET", f"{path_of('groups', group_id)}/config")))

    async def alter_group_config(
        self, group_id: str, config: Properties | None = None, *, delete: Iterable[str] = ()
    ) -> dict[str, str]:
        """Returns the overrides that the group then has."""
        request = Request(
            "PATCH", f"{path_of('groups', group_id)}/config", config_changes(config, delete, None, None)
        )
        return dict((await self._call(request))["overrides"])

    async def elect_leaders(
        self,
        partitions: Iterable[tuple[str, int]] | None = None,
        *,
        unclean: bool = False,
        leader: int | None = None,
    ) -> dict[TopicPartition, CordwoodError | None]:
        """Give these, or all that need it, their preferred leader or `leader`; with `unclean`, any."""
        named = None if partitions is None else [TopicPartition(*each)._asdict() for each in partitions]
        reply = await self._call(
            Request("POST", "/v1/elections", {"partitions": named, "unclean": unclean, "leader": leader})
        )
        return {partition_in(each): error_in(each) for each in reply["partitions"]}

    async def api_versions(self, broker_id: int) -> dict[str, Any]:
        """The Kafka `apis` that a broker serves, and the `features` that the whole cluster has."""
        return dict(await self._call(Request("GET", "/v1/api-versions"), broker_id))

    async def offset(
        self, topic: str, partition: int, at: Literal["earliest", "latest", "max-timestamp"] | int
    ) -> int | None:
        """The offset at an end of the log, or of the first record at or after a time; None if none."""
        return await self._cluster.offset(TopicPartition(topic, partition), at)

    async def delete_records(self, topic: str, partition: int, before: int) -> int:
        """Delete the records before an offset (-1: all of them), and return the new start of the log."""
        path = f"/records?before={before:d}"
        reply = await self._cluster.call_leader(TopicPartition(topic, partition), "DELETE", path)
        return int(reply["log_start_offset"])

    async def clean(self, topic: str) -> list[CleanResult]:
        """Apply the topic's cleanup policy now, and wait for it however long it takes."""
        reply = await self._call(Request("POST", f"{topic_path(topic)}/clean", {}, timeout_ms=WHILE_ALIVE))
        for entry in reply["partitions"]:
            if failure := error_in(entry):
                raise failure
        return [from_fields(CleanResult, entry) for entry in reply["partitions"]]

    async def log_dir(self, broker_id: int) -> LogDir:
        """Where a broker keeps its data, and how much each partition takes."""
        reply = await self._call(Request("GET", "/v1/log-dirs"), broker_id)
        sizes = {
            TopicPartition(each["topic"], each["partition"]): each["size"] for each in reply["partitions"]
        }
        space = (reply.get(name) for name in ("total_bytes", "usable_bytes", "budget_bytes", "used_bytes"))
        set_aside = {each["path"]: each["size"] for each in reply.get("set_aside", ())}
        return LogDir(reply["node_id"], reply["log_dir"], sizes, set_aside, *space)

    async def _call(self, request: Request, broker_id: int | None = None) -> Reply:
        async def attempt() -> Reply:
            if broker_id is None:
                return await self._cluster.send_to_any(request)
            await self._cluster.refresh([])
            if broker_id not in self._cluster.brokers:
                running = ", ".join(map(str, sorted(self._cluster.brokers)))
                raise InvalidRequest(f"No running broker has id {broker_id}. The ids are: {running}.")
            return await self._cluster.send_to_broker(broker_id, request)

        reply = await self._cluster.retry(attempt, is_change=request.method != "GET")
        for warning in reply.get("warnings", ()):
            logger.warning("%s", warning)
        return reply


def _given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _entries(reply: Reply) -> list[ConfigEntry]:
    return sorted(map(ConfigEntry.from_reply, reply["config"]), key=lambda entry: entry.name)
