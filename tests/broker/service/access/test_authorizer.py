import inspect

import pytest

from cordwood.controller.topics import NewTopic
from cordwood.coordinator.machine import ProducerIdAndEpoch
from cordwood.groups.messages import MemberIdentity
from cordwood.service.access import ANONYMOUS, Account, AclOperation, Principal, Resource, Role, authorize
from cordwood.service.erasure import ErasureRequest
from cordwood.service.fetched import FetchTarget
from cordwood_client.errors import CordwoodError, GroupAuthorizationFailed, TopicAuthorizationFailed
from support.world import World

ARGUMENTS = {
    "request": NewTopic("t"),
    "asked": ErasureRequest("t", [b"k"]),
    "caller": MemberIdentity(),
    "producer": ProducerIdAndEpoch(0, 0),
    "targets": [FetchTarget("t", 0, 0, 1)],
    "batches": [b""],
    "operation": AclOperation.ALTER,
    "session": None,
    **dict.fromkeys(("name", "topic", "group_id"), "t"),
}


async def test_no_operation_serves_a_caller_who_has_not_signed_in():
    async with World() as world:
        await world.create("t")
        parts = (each for name, each in vars(world.service).items() if not name.startswith("_"))
        parts = [*parts, world.service.groups.settings]
        operations = [
            (name, method, inspect.signature(method).parameters)
            for part in parts
            for name, method in inspect.getmembers(part, inspect.ismethod)
            if not name.startswith("_") and "principal" in inspect.signature(method).parameters
        ]
        assert len(operations) > 45
        served = []
        for name, method, parameters in operations:
            required = (key for key, each in parameters.items() if each.default is each.empty)
            try:
                result = method(
                    **{key: ARGUMENTS.get(key, 0) for key in required} | {"principal": Principal(None)}
                )
                result = await result if inspect.isawaitable(result) else result
            except CordwoodError as error:
                result = [error]
            result = result[1] if name == "fetch_in" else result
            if not (isinstance(result, list) and all("AUTHORIZATION_FAILED" in each.name for each in result)):
                served.append(name)
        # These only count a caller's bytes, and the last does nothing for a topic that exists.
        assert served == ["await_turn", "charge", "rate_of", "create_if_missing"]


def test_a_refusal_names_the_user_the_role_and_the_resource():
    reader = Principal(Account("ann", Role.READ_ONLY))
    authorize(reader, AclOperation.READ, Resource.topic("orders"))
    with pytest.raises(
        TopicAuthorizationFailed, match=r"'ann' is read-only.*read-write for WRITE on topic 'orders'"
    ):
        authorize(reader, AclOperation.WRITE, Resource.topic("orders"))


def test_an_operation_that_no_role_is_granted_is_refused_to_all():
    with pytest.raises(GroupAuthorizationFailed):
        authorize(ANONYMOUS, AclOperation.IDEMPOTENT_WRITE, Resource.group("g"))
