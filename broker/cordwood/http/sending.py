"""Sends a large reply in slices, and counts it against the budget until its client has taken it."""

import contextlib

from aiohttp import web
from aiohttp.typedefs import Handler

from cordwood.http.context import service_of
from cordwood.service.buffers import SMALL_BYTES

_SLICE_BYTES = 1 << 20


@web.middleware
async def in_slices(request: web.Request, handler: Handler) -> web.StreamResponse:
    whole = await handler(request)
    body, transport = getattr(whole, "body", None), request.transport
    if (
        not isinstance(body, bytes)
        or len(body) < SMALL_BYTES
        or transport is None
        or request.method == "HEAD"
    ):
        return whole
    # Left to aiohttp, the body would be copied behind the headers, and outlive a broken connection.
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(body)
    buffers = service_of(request).buffers
    buffers.note_request(transport, len(body))
    try:
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            for at in range(0, len(body), _SLICE_BYTES):
                await response.write(body[at : at + _SLICE_BYTES])
    finally:
        buffers.forget(transport)
        del whole, body
    return response
