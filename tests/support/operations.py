"""Every operation of both doors, with the least role and the rights that it takes.

The topic is `t`, and the group and the transactional id are `g`. A right is written `OPERATION type`.
"""

import re
import time
from types import SimpleNamespace
from typing import NamedTuple

from cordwood.http import _ROUTES
from cordwood.peers.calls import LogMarks
from cordwood.service.backup import Held
from cordwood.web import web_routes
from support.http_client import request
from support.record_batches import batch

NOT_AUTHORIZED = {29, 30, 31, 53}


class Operation(NamedTuple):
    role: str
    rights: str
    """Empty for one that tells nothing, or leaves out what the caller may not see."""
    request: dict | None = None


def _of(role):
    return lambda rights, request=None: Operation(role, rights, request)


reader, writer, admin = map(_of, ("read-only", "read-write", "admin"))


def kafka_operations(topic_id=None):
    """Each request has the fields of all its versions."""
    records = batch(0, ("k", "v", int(time.time() * 1000)))
    names = {"name": "t", "topic": "t", "topic_id": topic_id}
    indexes, topics = (
        [{**names, "partitions": [0], "partition_indexes": [0]}],
        [{**names, "partitions": [{}]}],
    )
    group, transaction = {"group_id": "g"}, {"transactional_id": "g", "v3_and_below_transactional_id": "g"}
    resources = {"resources": [{"resource_type": 2, "resource_name": "t"}]}
    offsets = {**group, "topics": indexes}
    nobody = {"resource_type": 2, "resource_name": "x", "principal": "User:x", "host": "*", "operation": 3}
    kinds = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1, "permission_type": 1}
    joining = {"member_id": "m", "subscribed_topic_names": ["t"], "topic_partitions": []}
    return {
        **dict.fromkeys(("api_versions", "sasl_handshake", "sasl_authenticate"), reader("")),
        **dict.fromkeys(("describe_cluster", "list_groups", "list_transactions"), reader("")),
        "metadata": reader("DESCRIBE topic", {"topics": [{"name": "t"}]}),
        "describe_topic_partitions": reader("DESCRIBE topic", {"topics": [{"name": "t"}]}),
        "fetch": reader("READ topic", {"topics": topics}),
        "list_offsets": reader("DESCRIBE topic", {"replica_id": -1, "topics": topics}),
        "offset_for_leader_epoch": reader("DESCRIBE topic", {"topics": topics}),
        "describe_producers": reader("READ topic", {"topics": indexes}),
        "describe_configs": reader("DESCRIBE_CONFIGS topic", resources),
        "list_config_resources": reader("DESCRIBE_CONFIGS cluster", {}),
        "describe_log_dirs": reader("DESCRIBE cluster", {}),
        "list_partition_reassignments": reader("DESCRIBE cluster", {}),
        "describe_acls": reader("DESCRIBE cluster", kinds),
        "describe_user_scram_credentials": reader("DESCRIBE cluster", {}),
        "describe_client_quotas": reader("DESCRIBE_CONFIGS cluster", {}),
        "find_coordinator": reader("DESCRIBE group", {"key": "g", "coordinator_keys": ["g"]}),
        "describe_groups": reader("DESCRIBE group", {"groups": ["g"]}),
        "consumer_group_describe": reader("DESCRIBE group", {"group_ids": ["g"]}),
        "offset_fetch": reader("DESCRIBE group, DESCRIBE topic", {**offsets, "groups": [offsets]}),
        **dict.fromkeys(("join_group", "heartbeat"), reader("READ group", group)),
        "sync_group": reader("READ group", {**group, "protocol_type": "consumer", "protocol_name": "range"}),
        "leave_group": reader("READ group", {**group, "members": [{}]}),
        "consumer_group_heartbeat": reader(
            "READ group, DESCRIBE topic", {**group, **joining, "member_epoch": 9}
        ),
        "describe_transactions": reader("DESCRIBE transactional_id", {"transactional_ids": ["g"]}),
        "produce": writer(
            "WRITE topic", {"acks": -1, "topic_data": [{**names, "partition_data": [{"records": records}]}]}
        ),
        "init_producer_id": writer("IDEMPOTENT_WRITE cluster", {}),
        "offset_commit": writer("READ group, READ topic", {**group, "topics": topics}),
        "add_partitions_to_txn": writer(
            "WRITE transactional_id, WRITE topic", {**transaction, "v3_and_below_topics": indexes}
        ),
        "add_offsets_to_txn": writer("WRITE transactional_id, READ group", {**transaction, **group}),
        "txn_offset_commit": writer(
            "WRITE transactional_id, READ group, READ topic", {**transaction, **group, "topics": topics}
        ),
        "end_txn": writer("WRITE transactional_id", transaction),
        "write_txn_markers": admin("ALTER cluster", {"markers": [{"topics": indexes}]}),
        "create_topics": admin("CREATE topic", {"topics": [{"name": "t", "num_partitions": 1}]}),
        "create_partitions": admin("ALTER topic", {"topics": [{"name": "t", "count": 1}]}),
        "delete_topics": admin("DELETE topic", {"topics": [{"name": "gone"}], "topic_names": ["gone"]}),
        "delete_records": admin("DELETE topic", {"topics": topics}),
        "alter_configs": admin("ALTER_CONFIGS topic", resources),
        "incremental_alter_configs": admin("ALTER_CONFIGS topic", resources),
        "delete_groups": admin("DELETE group", {"groups_names": ["g"]}),
        "offset_delete": admin("DELETE group, READ topic", {**group, "topics": topics}),
        "elect_leaders": admin("ALTER cluster", {"topic_partitions": indexes}),
        "alter_partition_reassignments": admin("ALTER cluster", {"topics": topics}),
        "create_acls": admin("ALTER cluster", {"creations": [{**nobody, "permission_type": 3}]}),
        "delete_acls": admin("ALTER cluster", {"filters": [{**kinds, "principal_filter": "User:x"}]}),
        "alter_user_scram_credentials": admin("ALTER cluster", {"deletions": [{"name": "x"}]}),
        "alter_client_quotas": admin("ALTER_CONFIGS cluster", {"entries": [{}]}),
    }


def versions_for_clients(api):
    """The oldest and the newest. The later ones of AddPartitionsToTxn are for brokers."""
    return api.versions[0], 3 if api.name == "add_partitions_to_txn" else api.versions[-1]


def error_codes(reply):
    if isinstance(reply, dict):
        own = {code for name, code in reply.items() if name.endswith("error_code") and code}
        return own.union(*map(error_codes, reply.values()))
    return set().union(*map(error_codes, reply)) if isinstance(reply, list) else set()


_TOPIC, _GROUP, _ID = "/v1/topics/{topic}", "/v1/groups/{group}", "/v1/transactions/{name}"
_PARTITION = _TOPIC + "/partitions/{partition}"
_MEMBER = {"member_id": "nobody", "generation": 1}
_PRODUCER = {"producer_id": 0, "producer_epoch": 0}
_PARTITIONS = {"partitions": [{"topic": "t", "partition": 0}]}
_AT_THE_START = [{"topic": "t", "partition": 0, "offset": 0}]
_KEYS = {"topic": "t", "keys": ["k"]}
_MARKS = dict.fromkeys(LogMarks._fields, 0) | {"topic_id": "x", "open_transactions": [], "leader": ""}
PROBES = ("GET /v1/health", "GET /v1/ready")
HTTP_OPERATIONS = {
    **dict.fromkeys(("GET /v1/topics", "GET /v1/groups", "GET /v1/transactions"), reader("")),
    **dict.fromkeys(("GET /v1/history", "GET /v1/undo", "GET /v1/clock", "GET /metrics"), reader("")),
    "GET /v1/explain": reader(""),
    "POST /v1/metadata": reader("DESCRIBE topic", {"topics": ["t"]}),
    f"GET {_TOPIC}": reader("DESCRIBE topic"),
    f"GET {_TOPIC}/explain": reader("READ topic"),
    f"GET {_TOPIC}/config": reader("DESCRIBE_CONFIGS topic"),
    f"GET {_PARTITION}/offset?at=latest": reader("DESCRIBE topic"),
    f"GET {_PARTITION}/records?offset=0": reader("READ topic"),
    f"GET {_PARTITION}/producers": reader("READ topic"),
    "POST /v1/fetch": reader("READ topic", {"partitions": _AT_THE_START}),
    f"POST {_TOPIC}/config/dry-run": reader("DESCRIBE_CONFIGS topic", {"set": {"retention.ms": 1}}),
    f"POST {_TOPIC}/delete/dry-run": reader("DESCRIBE topic", {}),
    f"POST {_PARTITION}/records/delete/dry-run": reader("DESCRIBE topic", {"before": 0}),
    "POST /v1/brokers/{broker}/config/dry-run": reader(
        "DESCRIBE_CONFIGS cluster, DESCRIBE topic", {"set": {"log.retention.ms": 1}}
    ),
    "GET /v1/brokers/{broker}/config": reader("DESCRIBE_CONFIGS cluster"),
    **dict.fromkeys(("GET /v1/log-dirs", "GET /v1/acls", "GET /v1/users"), reader("DESCRIBE cluster")),
    "GET /v1/quotas": reader("DESCRIBE_CONFIGS cluster"),
    **{f"GET {_GROUP}{rest}": reader("DESCRIBE group") for rest in ("", "/coordinator", "/offsets")},
    f"GET {_GROUP}/config": reader("DESCRIBE_CONFIGS group"),
    f"POST {_GROUP}/join": reader("READ group", {"topics": ["t"], "member_id": "nobody"}),
    **{f"POST {_GROUP}/{rest}": reader("READ group", _MEMBER) for rest in ("sync", "heartbeat")},
    f"POST {_GROUP}/leave": reader("READ group", _MEMBER),
    f"POST {_GROUP}/consumer-heartbeat": reader(
        "READ group, DESCRIBE topic", {**_MEMBER, "topics": ["t"], "partitions": []}
    ),
    **{f"GET {_ID}{rest}": reader("DESCRIBE transactional_id") for rest in ("", "/coordinator")},
    "POST /v1/producers": writer("IDEMPOTENT_WRITE cluster", {}),
    f"POST {_PARTITION}/records": writer("WRITE topic", {"records": [{"value": "v"}]}),
    f"POST {_GROUP}/offsets": writer("READ group, READ topic", {"offsets": _AT_THE_START}),
    f"POST {_ID}/init": writer("WRITE transactional_id", {}),
    f"POST {_ID}/partitions": writer("WRITE transactional_id, WRITE topic", {**_PRODUCER, **_PARTITIONS}),
    f"POST {_ID}/groups": writer("WRITE transactional_id, READ group", {**_PRODUCER, "group_id": "g"}),
    **{f"POST {_ID}/{rest}": writer("WRITE transactional_id", _PRODUCER) for rest in ("commit", "abort")},
    "POST /v1/topics": admin("CREATE topic", {"name": "t"}),
    f"POST {_TOPIC}/partitions": admin("ALTER topic", {"count": 2}),
    f"PATCH {_TOPIC}/config": admin("ALTER_CONFIGS topic", {"set": {"retention.ms": 10**9}}),
    f"POST {_TOPIC}/clean": admin("DELETE topic", {}),
    f"DELETE {_PARTITION}/records?before=0": admin("DELETE topic"),
    f"DELETE {_TOPIC}": admin("DELETE topic"),
    **{f"POST /v1/erase{rest}": admin("DELETE topic", _KEYS) for rest in ("", "/dry-run")},
    **{
        f"POST /v1/undo{rest}": admin("ALTER_CONFIGS topic, DELETE topic", {"topic": "t"})
        for rest in ("", "/discard")
    },
    f"POST {_GROUP}/offsets/delete": admin("DELETE group, READ topic", _PARTITIONS),
    f"DELETE {_GROUP}": admin("DELETE group"),
    f"PATCH {_GROUP}/config": admin("ALTER_CONFIGS group", {}),
    "PATCH /v1/brokers/{broker}/config": admin("ALTER_CONFIGS cluster", {"set": {"log.retention.ms": 10**9}}),
    "PATCH /v1/quotas": admin("ALTER_CONFIGS cluster", {"entity": {"user": "u"}}),
    "POST /v1/acls": admin("ALTER cluster", {"acls": []}),
    "POST /v1/acls/delete": admin("ALTER cluster", {"filter": {"principal": "User:x"}}),
    "PATCH /v1/users/{user}": admin("ALTER cluster", {}),
    **dict.fromkeys(("GET /v1/brokers", "GET /v1/reassignments"), reader("DESCRIBE cluster")),
    "POST /v1/reassignments/proposal": reader(
        "DESCRIBE cluster, DESCRIBE topic", {"topics": ["t"], "brokers": [1]}
    ),
    "POST /v1/reassignments": admin("ALTER cluster", _PARTITIONS),
    **dict.fromkeys(
        ("POST /v1/brokers/{broker}/drain", "POST /v1/brokers/balance"), admin("ALTER cluster", {})
    ),
    "DELETE /v1/brokers/{broker}/drain": admin("ALTER cluster"),
    "POST /v1/backups": admin("ALTER cluster, READ topic", {"topics": ["t"]}),
    "POST /v1/backups/read": admin("ALTER cluster", {"marks": _MARKS, "offset": 0, "end_offset": 0}),
    "POST /v1/backups/compare": admin(
        "ALTER cluster", {"marks": _MARKS, "held": dict.fromkeys(Held._fields, 0)}
    ),
    "POST /v1/restores": admin(
        "ALTER cluster, CREATE topic, WRITE topic", {"name": "t", "first_offsets": [0]}
    ),
    **dict.fromkeys(("GET /v1/restores/{id}", "DELETE /v1/restores/{id}"), admin("ALTER cluster")),
    "POST /v1/restores/{id}/partitions/{partition}": admin("ALTER cluster", {}),
    "POST /v1/restores/{id}/finish": admin("ALTER cluster", {}),
    "POST /v1/elections": admin("ALTER cluster", {}),
    f"POST {_PARTITION}/producers/abort": admin("ALTER cluster", _PRODUCER),
    "POST /v1/faults": admin("ALTER cluster", {"kind": "error"}),
    **dict.fromkeys(("GET /v1/faults", "DELETE /v1/faults", "GET /v1/requests"), admin("ALTER cluster")),
    "POST /v1/clock/advance": admin("ALTER cluster", {"duration_ms": 1}),
    **dict.fromkeys(("GET /v1/api-versions", "GET /v1/group-configs"), reader("")),
}


def served_routes():
    tables = (*_ROUTES, web_routes(SimpleNamespace(), None))
    return {f"{route.method} {re.sub(r':.*?}', '}', route.path)}" for table in tables for route in table}


def call_route(broker, route, headers):
    values = {"topic": "t", "partition": "0", "broker": "1"}
    method, path = re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], "g"), route).split()
    return request(broker, method, path, HTTP_OPERATIONS.get(route, reader("")).request, headers=headers)
