"""Reads the header of a request, and hands the rest to its API."""

from struct import Struct

from cordwood.kafka.api import API_VERSIONS_KEY, APIS, Api, Call, Later, Reply, Session
from cordwood.kafka.versions import too_new_reply
from cordwood.kafka.wire import INT16, BadRequest, Reader
from cordwood.service import Service

_HEADER = Struct(">hhi")


def api_of(frame: memoryview) -> Api:
    (key,) = INT16.unpack_from(frame)
    if (api := APIS.get(key)) is None:
        raise BadRequest(f"API key {key} is not supported")
    return api


def start(
    api: Api, frame: memoryview, service: Service, session: Session
) -> tuple[int, Reply | Later | None]:
    """The request's correlation id, and its reply."""
    reader = Reader(frame)
    _, version, correlation_id = reader.unpack(_HEADER)
    if version not in api.versions:
        if api.key == API_VERSIONS_KEY:
            return correlation_id, too_new_reply()
        raise BadRequest(
            f"{api.title} v{version} is not supported, only v{api.versions[0]} to v{api.versions[-1]}"
        )
    try:
        client_id = reader.nullable_string() or ""
        return correlation_id, api.start(Call(service, session, version, client_id), reader)
    except BadRequest as flaw:
        raise BadRequest(f"{flaw} ({api.title} v{version})") from None
