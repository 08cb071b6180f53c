"""The one access check. The caller's role must grant it, and so must any access lists."""

from dataclasses import replace
from enum import IntEnum, StrEnum
from typing import NamedTuple

from cordwood.service.access.principals import Principal, Role
from cordwood_client import errors
from cordwood_client.acl import CLUSTER_NAME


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


CLUSTER = Resource(ResourceType.CLUSTER, CLUSTER_NAME)


def _roles(*added: str) -> dict[AclOperation, Role]:
    """Given the operations that each role adds, from the lowest role up."""
    pairs = zip(Role, added, strict=False)
    return {AclOperation[name]: role for role, names in pairs for name in names.split()}


_LEAST_ROLE = {
    ResourceType.TOPIC: _roles(
        "READ DESCRIBE DESCRIBE_CONFIGS", "WRITE", "CREATE DELETE ALTER ALTER_CONFIGS"
    ),
    # WRITE is setting a group's offsets from outside it. Kafka lets every reader do that.
    ResourceType.GROUP: _roles("READ DESCRIBE DESCRIBE_CONFIGS", "WRITE", "DELETE ALTER_CONFIGS"),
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


def is_authorized(
    principal: Principal, operation: AclOperation, resource: Resource, *, directly: bool = False
) -> bool:
    """`directly` leaves out the rights on other resources that will also do."""
    account, needed = principal.account, _LEAST_ROLE[resource.type].get(operation)
    if account is None or needed is None or account.role < needed:
        return False
    if (lists := account.lists) is None:
        return True
    asked: list[tuple[AclOperation, ResourceType, str | None]]
    asked = [(_listed_as(operation, resource), resource.type, resource.name)]
    if operation is AclOperation.CREATE and not directly:
        asked.append((operation, *CLUSTER))
    elif operation is AclOperation.IDEMPOTENT_WRITE and not directly:
        # Whoever may write somewhere needs an id (KIP-679).
        asked.append((AclOperation.WRITE, ResourceType.TOPIC, None))
    return any(
        lists.allows(account.name, principal.host, what.name, kind.name, name) for what, kind, name in asked
    )


def may_see(principal: Principal, resource: Resource) -> bool:
    return is_authorized(principal, AclOperation.DESCRIBE, resource)


def may_see_change(principal: Principal, topic: str | None) -> bool:
    """One without a topic is to the brokers' settings, or to all topics."""
    if topic is None:
        return is_authorized(principal, AclOperation.DESCRIBE_CONFIGS, CLUSTER)
    return may_see(principal, Resource.topic(topic))


def authorize_auto_creation(principal: Principal, topic: str) -> None:
    """A role that may write will do, but access lists must allow the creation, as in Kafka."""
    if (account := principal.account) and account.role >= Role.READ_WRITE:
        principal = principal._replace(account=replace(account, role=Role.ADMIN))
        authorize(principal, AclOperation.CREATE, Resource.topic(topic))
    else:
        authorize(principal, AclOperation.WRITE, Resource.topic(topic))


def require_sign_in(principal: Principal) -> None:
    """For a list or a summary, from which what the caller may not see is left out."""
    if principal.account is None:
        authorize(principal, AclOperation.DESCRIBE, CLUSTER)


def authorize(principal: Principal, operation: AclOperation, resource: Resource) -> None:
    if not is_authorized(principal, operation, resource):
        raise refusal(principal, operation, resource)


def refusal(principal: Principal, operation: AclOperation, resource: Resource) -> errors.CordwoodError:
    account, needed = principal.account, _LEAST_ROLE[resource.type].get(operation)
    where, error = f"on {resource.type} {resource.name[:260]!r}", _REFUSALS[resource.type]
    if account is None or needed is None:
        return error(f"This caller may not {operation.name} {where}. Sign in as a user who may.")
    if account.role < needed:
        return error(
            f"User {account.name!r} is {account.role.label}, and it takes the role {needed.label} for "
            f"{operation.name} {where}."
        )
    return error(
        f"No access list allows user {account.name!r} {_listed_as(operation, resource).name} {where}, or one "
        "denies it. An admin can change that with `cordwood acls`."
    )


def _listed_as(operation: AclOperation, resource: Resource) -> AclOperation:
    is_reset = resource.type is ResourceType.GROUP and operation is AclOperation.WRITE
    return AclOperation.READ if is_reset else operation
