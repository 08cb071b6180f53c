"""Reads the header of a request, sees whether this connection may make it, and hands it to its API."""

from struct import Struct

from cordwood.kafka import produce
from cordwood.kafka.api import API_VERSIONS_KEY, APIS, Api, Call, Later, Reply
from cordwood.kafka.sasl import answer_bare_token
from cordwood.kafka.session import Session
from cordwood.kafka.versions import too_new_reply
from cordwood.protocol.wire import BadRequest, Reader
from cordwood.service import Service

_HEADER = Struct(">hhi")


class Started:
    def __init__(
        self,
        correlation_id: int | None,
        reply: Reply | Later | produce.PendingReply,
        pipelined: bool = False,
        only_waits: bool = False,
    ) -> None:
        self.correlation_id = correlation_id
        """None if the reply has no header."""
        self.reply = reply
        self.pipelined = pipelined
        self.only_waits = only_waits
        """Nothing is lost by cancelling it."""


def start(frame: memoryview, service: Service, session: Session) -> Started | produce.ProduceRequest:
    """A produce request is only read. It is for the caller to start, with any that follow it."""
    if session.bare_tokens:
        return Started(None, answer_bare_token(service, session, bytes(frame)))
    reader = Reader(frame)
    api, version, correlation_id = read_header(reader, service, session)
    if version not in api.versions:
        if api.key == API_VERSIONS_KEY:
            return Started(correlation_id, too_new_reply())
        raise BadRequest(
            f"{api.title} v{version} is not supported, only v{api.versions[0]} to v{api.versions[-1]}"
        )
    try:
        client_id = reader.nullable_string() or ""
        if api.start is None:
            request = produce.read_request(reader, version, correlation_id, client_id)
            return produce.with_names(request, service) if version >= produce.IDS_SINCE else request
        reply = api.start(Call(service, session, version, client_id), reader)
    except BadRequest as flaw:
        raise BadRequest(f"{flaw} ({api.title} v{version})") from None
    return Started(correlation_id, reply, only_waits=api.long_poll)


def read_header(reader: Reader, service: Service, session: Session) -> tuple[Api, int, int]:
    """The API, if this connection may use it now, the version and the correlation id."""
    key, version, correlation_id = reader.unpack(_HEADER)
    if (api := APIS.get(key)) is None:
        raise BadRequest(f"API key {key} is not supported")
    if session.must_sign_in and not api.before_sign_in:
        raise BadRequest(
            f"{api.title} came before a sign-in. Set the client's security.protocol to a SASL one"
        )
    if session.has_sasl and not api.before_sign_in:
        if session.sign_in_step:
            raise BadRequest(f"{api.title} came in the middle of a sign-in")
        if service.env.clock.monotonic() > session.expires_at:
            raise BadRequest("it did not sign in again within connections.max.reauth.ms")
    if session.revoked:
        raise BadRequest("its user has been removed, or has a new password")
    return api, version, correlation_id
