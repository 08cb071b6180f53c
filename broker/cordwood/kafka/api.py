"""How a handler is declared, and what it is told about its request."""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, TypeAlias

from cordwood.kafka.session import Session
from cordwood.protocol.codec import Message
from cordwood.protocol.messages import Layout, layout_of
from cordwood.protocol.wire import FLEXIBLE, Reader
from cordwood.service import Service
from cordwood.service.access import AclOperation, Principal, Resource, is_authorized
from cordwood.service.fetched import FileRegion
from cordwood_client.errors import CordwoodError

API_VERSIONS_KEY = 18
_MAX_ERROR_LENGTH = 2000


class Call(NamedTuple):
    service: Service
    session: Session
    version: int
    client_id: str

    @property
    def principal(self) -> Principal:
        return self.session.principal(self.client_id)

    def authorized(self, resource: Resource, operations: Iterable[AclOperation] = AclOperation) -> int:
        """What the caller may do there, as a bit for each operation (KIP-430)."""
        principal = self.principal
        return sum(
            1 << each for each in operations if is_authorized(principal, each, resource, directly=True)
        )


class FileRecords:
    """A piece of a reply that can also be sent from a file."""

    __slots__ = ("data", "source")

    def __init__(self, data: memoryview, source: FileRegion) -> None:
        self.data, self.source = data, source

    def __len__(self) -> int:
        return len(self.data)


Reply: TypeAlias = list[bytes | memoryview | FileRecords]
"""What follows the correlation id, in pieces so that records need not be copied. Empty if none is due."""
Later: TypeAlias = Callable[[], Awaitable[Reply]]
Starter: TypeAlias = Callable[[Call, Reader], Reply | Later]
"""Reads what follows the client id, and keeps no view of it."""
Handler: TypeAlias = Callable[[Call, Message], Awaitable[Message]]


class Api(NamedTuple):
    name: str
    """As kio spells it."""
    key: int
    versions: range
    start: Starter | None
    """None for Produce, whose requests are gathered and then started together."""
    long_poll: bool = False
    """Only waits, so it is cancelled when its client leaves. Other requests run to their end."""
    before_sign_in: bool = False

    @property
    def title(self) -> str:
        return self.name.title().replace("_", "")


APIS: dict[int, Api] = {}


def register(api: Api) -> None:
    APIS[api.key] = api


def handles(
    name: str, *, key: int, versions: tuple[int, int], long_poll: bool = False, before_sign_in: bool = False
) -> Callable[[Handler], Handler]:
    """Serve an API from the first of `versions` to the last. The handler puts its errors in its reply."""

    def declare(handler: Handler) -> Handler:
        def start(call: Call, reader: Reader) -> Later:
            layout = layout_of(name, call.version)
            request = request_in(reader, layout)

            async def answer() -> Reply:
                return framed_reply(key, layout, await handler(call, request))

            return answer

        served = range(versions[0], versions[1] + 1)
        register(Api(name, key, served, start, long_poll=long_poll, before_sign_in=before_sign_in))
        return handler

    return declare


def request_in(reader: Reader, layout: Layout) -> Message:
    """What follows the client id."""
    reader.flexible = layout.flexible
    reader.skip_tags()
    return layout.read_request(reader)


def framed_reply(key: int, layout: Layout, reply: Message) -> Reply:
    body = layout.write_reply(reply)
    # A client reads the header of ApiVersions before it knows which versions the broker has.
    return [FLEXIBLE.end, body] if layout.flexible and key != API_VERSIONS_KEY else [body]


async def outcome_of(work: Awaitable[object]) -> Message:
    """The fields for its error, if it has one."""
    try:
        await work
    except CordwoodError as error:
        return error_fields(error)
    return {}


def error_text(error: CordwoodError) -> str:
    return str(error)[:_MAX_ERROR_LENGTH]


def error_fields(error: CordwoodError) -> Message:
    return {"error_code": error.code, "error_message": error_text(error)}
