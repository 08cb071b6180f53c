"""Reads the header of a request, sees whether this connection may make it, and hands it to its API."""

from struct import Struct
from typing import NamedTuple

from cordwood.kafka.api import API_VERSIONS_KEY, APIS, Api, Call, Later, Reply
from cordwood.kafka.sasl import answer_bare_token
from cordwood.kafka.session import Session
from cordwood.kafka.versions import too_new_reply
from cordwood.kafka.wire import BadRequest, Reader
from cordwood.service import Service
from cordwood.service.access import act_as

KEY_BYTES = 2
_HEADER = Struct(">hhi")
_MAX_PIPELINED_ITEMS = 256
"""A request with more holds up the next, so that the replies owed to one connection stay small."""


class Started(NamedTuple):
    correlation_id: int | None
    """None if the reply has no header."""
    reply: Reply | Later
    pipelined: bool = False
    only_waits: bool = False
    """Nothing is lost by cancelling it."""


def is_pipelined(frame: bytearray | memoryview) -> bool:
    api = APIS.get(int.from_bytes(frame[:KEY_BYTES]))
    return api is not None and api.pipelined


def start(frame: memoryview, service: Service, session: Session) -> Started:
    if session.bare_tokens:
        return Started(None, answer_bare_token(session, bytes(frame)))
    reader = Reader(frame)
    key, version, correlation_id = reader.unpack(_HEADER)
    api = _permitted_api(key, session)
    if version not in api.versions:
        if key == API_VERSIONS_KEY:
            return Started(correlation_id, too_new_reply())
        raise BadRequest(
            f"{api.title} v{version} is not supported, only v{api.versions[0]} to v{api.versions[-1]}"
        )
    act_as(session.account)
    try:
        reply = api.start(Call(service, session, version, reader.nullable_string() or ""), reader)
    except BadRequest as flaw:
        raise BadRequest(f"{flaw} ({api.title} v{version})") from None
    finally:
        act_as(None)  # This runs outside any task, in a context that other connections may share.
    pipelined = api.pipelined and reader.items <= _MAX_PIPELINED_ITEMS
    return Started(correlation_id, reply, pipelined, only_waits=api.long_poll or api.pipelined)


def _permitted_api(key: int, session: Session) -> Api:
    if (api := APIS.get(key)) is None:
        raise BadRequest(f"API key {key} is not supported")
    if session.must_sign_in and not api.before_sign_in:
        raise BadRequest(
            f"{api.title} came before a sign-in. Set the client's security.protocol to a SASL one"
        )
    if session.revoked:
        raise BadRequest("its user has been removed, or has a new password")
    return api
