"""An entry of an access list, and what selects some. The words are those of Kafka's tools."""

from typing import NamedTuple

# Each word's place is its number in Kafka's protocol.
RESOURCE_TYPES = (
    "UNKNOWN",
    "ANY",
    "TOPIC",
    "GROUP",
    "CLUSTER",
    "TRANSACTIONAL_ID",
    "DELEGATION_TOKEN",
    "USER",
)
PATTERN_TYPES = ("UNKNOWN", "ANY", "MATCH", "LITERAL", "PREFIXED")
PERMISSIONS = ("UNKNOWN", "ANY", "DENY", "ALLOW")
OPERATIONS = (
    "UNKNOWN", "ANY", "ALL", "READ", "WRITE", "CREATE", "DELETE", "ALTER", "DESCRIBE", "CLUSTER_ACTION",
    "DESCRIBE_CONFIGS", "ALTER_CONFIGS", "IDEMPOTENT_WRITE", "CREATE_TOKENS", "DESCRIBE_TOKENS",
    "TWO_PHASE_COMMIT",
)  # fmt: skip
VOCABULARY = {
    "resource_type": RESOURCE_TYPES,
    "pattern_type": PATTERN_TYPES,
    "operation": OPERATIONS,
    "permission": PERMISSIONS,
}
CLUSTER_NAME = "kafka-cluster"


class Acl(NamedTuple):
    principal: str
    """`User:NAME`, or `User:*`."""
    operation: str
    resource_type: str
    name: str
    """Of the resource. `*` is every one."""
    pattern_type: str = "LITERAL"
    permission: str = "ALLOW"
    host: str = "*"


class AclFilter(NamedTuple):
    """None and `ANY` select all. The pattern type `MATCH` selects what applies to the named resource."""

    principal: str | None = None
    operation: str = "ANY"
    resource_type: str = "ANY"
    name: str | None = None
    pattern_type: str = "ANY"
    permission: str = "ANY"
    host: str | None = None
