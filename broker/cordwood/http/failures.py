"""Turns every failure into a status and a body with Kafka's name for it."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from cordwood.http.bodies import error_fields, reply
from cordwood.storage import DamagedLog
from cordwood_client import errors

logger = logging.getLogger(__name__)

# The first match counts.
_STATUSES: tuple[tuple[int, tuple[type[errors.CordwoodError], ...]], ...] = (
    (500, (DamagedLog, errors.UnknownServerError)),
    (401, (errors.SaslAuthenticationFailed,)),
    (403, (errors.TopicAuthorizationFailed, errors.GroupAuthorizationFailed)),
    (403, (errors.ClusterAuthorizationFailed, errors.TransactionalIdAuthorizationFailed)),
    (404, (errors.UnknownTopicOrPartition, errors.UnknownTopicId, errors.GroupIdNotFound)),
    (404, (errors.TransactionalIdNotFound, errors.ResourceNotFound)),
    (409, (errors.ProducerFenced, errors.InvalidTxnState, errors.InvalidProducerIdMapping)),
    (409, (errors.TopicAlreadyExists, errors.OutOfOrderSequenceNumber, errors.InvalidProducerEpoch)),
    (413, (errors.MessageTooLarge, errors.RecordListTooLarge)),
    (429, (errors.ThrottlingQuotaExceeded,)),
    (416, (errors.OffsetOutOfRange,)),
)


@web.middleware
async def as_error_bodies(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except errors.CordwoodError as error:
        default = 503 if error.retriable else 400
        response = reply(
            request,
            error_fields(error),
            next((n for n, kinds in _STATUSES if isinstance(error, kinds)), default),
        )
        if request.path == "/" and request.headers.get("Accept", "").startswith("text/html"):
            response = web.Response(status=response.status, text=_for_a_person(error))
        if isinstance(error, errors.SaslAuthenticationFailed):
            response.headers["WWW-Authenticate"] = 'Basic realm="Cordwood", charset="UTF-8"'
        return response
    except web.HTTPClientError as refusal:
        return reply(request, error_fields(_explained(request, refusal)), refusal.status)
    except web.RequestPayloadError:
        return reply(
            request, error_fields(errors.InvalidRequest("The body's encoding is broken. Send it again.")), 400
        )
    except ConnectionError:
        return web.Response(status=400)  # The client left in the middle of its request.
    except Exception:
        logger.exception("Failed to answer %s %r", request.method, request.path)
        unexpected = errors.UnknownServerError("The broker met an unexpected error. Its log has the details.")
        return reply(request, error_fields(unexpected), 500)


def _for_a_person(error: errors.CordwoodError) -> str:
    if isinstance(error, errors.SaslAuthenticationFailed):
        return "Cordwood needs a user name and a password that it knows. Reload this page to sign in."
    return str(error_fields(error)["message"])


def _explained(request: web.Request, refusal: web.HTTPClientError) -> errors.CordwoodError:
    remedy = "docs/http.md lists the routes."
    if isinstance(refusal, web.HTTPMethodNotAllowed):
        remedy = f"Use {' or '.join(sorted(refusal.allowed_methods))}."
    return errors.InvalidRequest(f"There is no route {request.method} {request.path[:200]!r}. {remedy}")
