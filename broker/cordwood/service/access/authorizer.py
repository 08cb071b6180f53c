"""The one access check. What the table does not grant is refused."""

from enum import IntEnum, StrEnum
from typing import NamedTuple

from cordwood.service.access.principals import Principal, Role
from cordwood_client import errors


class AclOperation(IntEnum):
    """With Kafka's numbers (KIP-11)."""

    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12


class ResourceType(StrEnum):
    TOPIC = "topic"
    GROUP = "group"
    TRANSACTIONAL_ID = "transactional id"
    CLUSTER = "cluster"


class Resource(NamedTuple):
    type: ResourceType
    name: str

    @staticmethod
    def topic(name: str) -> "Resource":
        return Resource(ResourceType.TOPIC, name)

    @staticmethod
    def group(name: str) -> "Resource":
        return Resource(ResourceType.GROUP, name)

    @staticmethod
    def transactional_id(name: str) -> "Resource":
        return Resource(ResourceType.TRANSACTIONAL_ID, name)


CLUSTER = Resource(ResourceType.CLUSTER, "kafka-cluster")


def _roles(*added: str) -> dict[AclOperation, Role]:
    """Given the operations that each role adds, from the lowest role up."""
    pairs = zip(Role, added, strict=False)
    return {AclOperation[name]: role for role, names in pairs for name in names.split()}


_LEAST_ROLE = {
    ResourceType.TOPIC: _roles(
        "READ DESCRIBE DESCRIBE_CONFIGS", "WRITE", "CREATE DELETE ALTER ALTER_CONFIGS"
    ),
    # WRITE is setting a group's offsets from outside it. Kafka lets every reader do that.
    ResourceType.GROUP: _roles("READ DESCRIBE", "WRITE", "DELETE"),
    ResourceType.TRANSACTIONAL_ID: _roles("DESCRIBE", "WRITE"),
    ResourceType.CLUSTER: _roles(
        "DESCRIBE DESCRIBE_CONFIGS", "IDEMPOTENT_WRITE", "CREATE ALTER ALTER_CONFIGS CLUSTER_ACTION"
    ),
}
_REFUSALS = {
    ResourceType.TOPIC: errors.TopicAuthorizationFailed,
    ResourceType.GROUP: errors.GroupAuthorizationFailed,
    ResourceType.TRANSACTIONAL_ID: errors.TransactionalIdAuthorizationFailed,
    ResourceType.CLUSTER: errors.ClusterAuthorizationFailed,
}


def is_authorized(principal: Principal, operation: AclOperation, resource: Resource) -> bool:
    account, needed = principal.account, _LEAST_ROLE[resource.type].get(operation)
    return account is not None and needed is not None and account.role >= needed


def authorize(principal: Principal, operation: AclOperation, resource: Resource) -> None:
    if is_authorized(principal, operation, resource):
        return
    account, needed = principal.account, _LEAST_ROLE[resource.type].get(operation)
    what, refusal = f"{operation.name} on {resource.type} {resource.name[:260]!r}", _REFUSALS[resource.type]
    if account is None or needed is None:
        raise refusal(f"This caller may not {what}. Sign in as a user who may.")
    raise refusal(
        f"User {account.name!r} is {account.role.label}, and it takes the role {needed.label} for {what}."
    )
