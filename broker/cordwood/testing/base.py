"""What all the helpers stand on, and those for clients' settings, the clock, topics and access."""

import ssl
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from cordwood.testing.deployment import Deployment
from cordwood.testing.seeding import Data, as_bytes
from cordwood.testing.server import HOST, Server, checked, path_of
from cordwood.testing.settings import Duration, Settings, as_text, in_ms
from cordwood_client.errors import InvalidConfig, InvalidRequest


class Helpers:
    _deployment: Deployment

    @property
    def _scope(self) -> Sequence[Server]:
        """The brokers that this object stands for."""
        return self._deployment.require_open()

    @property
    def bootstrap_servers(self) -> str:
        """`HOST:PORT`, for Kafka's clients and for Cordwood's."""
        return ",".join(f"{HOST}:{each.port}" for each in self._scope)

    def client_config(self, user: str | None = None) -> dict[str, Any]:
        """Properties for confluent-kafka and for Cordwood's client. The default user is the first."""
        deployment, config = self._deployment, {"bootstrap.servers": self.bootstrap_servers}
        if deployment.protocol != "PLAINTEXT":
            config["security.protocol"] = deployment.protocol
        if deployment.protocol.endswith("SSL"):
            config["ssl.ca.location"] = str(deployment.authority)
        if deployment.users or user is not None:
            name = self._known_user(next(iter(deployment.users)) if user is None else user)
            config |= {
                "sasl.mechanism": "PLAIN",
                "sasl.username": name,
                "sasl.password": deployment.users[name],
            }
        return config

    def client_arguments(self, user: str | None = None) -> dict[str, Any]:
        """The same, as keyword arguments for aiokafka and kafka-python."""
        config = self.client_config(user)
        arguments = {"bootstrap_servers": config.pop("bootstrap.servers").split(",")}
        if authority := config.pop("ssl.ca.location", None):
            arguments["ssl_context"] = ssl.create_default_context(cafile=authority)
        names = {"sasl.username": "sasl_plain_username", "sasl.password": "sasl_plain_password"}
        return arguments | {names.get(name, name.replace(".", "_")): each for name, each in config.items()}

    def deny(
        self,
        user: str,
        *,
        topic: str | None = None,
        group: str | None = None,
        transactional_id: str | None = None,
        operation: str = "All",
    ) -> None:
        """Users may do everything until then. It binds open connections too."""
        named = {"TOPIC": topic, "GROUP": group, "TRANSACTIONAL_ID": transactional_id}
        entry = {"principal": f"User:{self._known_user(user)}", "operation": operation, "permission": "DENY"}
        if not (
            acls := [{**entry, "resource_type": kind, "name": name} for kind, name in named.items() if name]
        ):
            raise InvalidRequest("Say what to deny, with topic=, group= or transactional_id=.")
        self._deployment.add_acls(acls)

    def now_ms(self) -> int:
        """Broker time, in milliseconds since 1970."""
        return int(self._deployment.call("GET", "/clock")["now_ms"])

    def advance(self, duration: Duration) -> None:
        """Move the clock on by `"7d"` or a timedelta, and return when all that came due has been done."""
        body = {"duration_ms": max(-1, min(in_ms(duration), 1 << 62))}
        self._deployment.any_server().call("POST", "/clock/advance", body)

    def clean(self, topic: str) -> None:
        """Roll the topic's segments and apply its policy now. Compaction lags and tombstone horizons hold."""
        for entry in self._deployment.call("POST", f"{path_of('topics', topic)}/clean", {})["partitions"]:
            checked(entry)

    def create_topic(
        self,
        topic: str,
        partitions: int | None = None,
        *,
        config: Settings | None = None,
        replication_factor: int | None = None,
    ) -> None:
        """Times and sizes in `config` may have units: `{"retention.ms": "7d"}`."""
        counts = {"partitions": partitions, "replication_factor": replication_factor}
        self._deployment.call("POST", "/topics", {"name": topic, **counts, "config": as_text(config or {})})
        self._deployment.catch_up()

    def alter_topic(self, topic: str, config: Settings) -> None:
        """Set these keys, and leave the others as they are."""
        self._deployment.call("PATCH", f"{path_of('topics', topic)}/config", {"set": as_text(config)})
        self._deployment.catch_up()

    def explain(
        self,
        topic: str,
        partition: int | None = None,
        *,
        offset: int | None = None,
        key: Data = None,
        group: str | None = None,
    ) -> dict[str, Any]:
        """What `cordwood explain --json` says. The field `text` is the report in words."""
        key_hex = None if key is None else (as_bytes(key, "key") or b"").hex()
        fields = {"partition": partition, "offset": offset, "key_hex": key_hex, "group": group}
        query = urlencode({name: value for name, value in fields.items() if value is not None})
        return self._deployment.call("GET", f"{path_of('topics', topic)}/explain?{query}")

    def _known_user(self, user: str) -> str:
        if user not in self._deployment.users:
            raise InvalidConfig(f"There is no user {user!r}. Start with users={{{user!r}: PASSWORD}}.")
        return user
