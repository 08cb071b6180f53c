"""The Kafka door: it decodes, calls the service and encodes. docs/kafka.md is its reference."""

import asyncio
import logging

# Importing a module of handlers is what registers them.
from cordwood.kafka import (  # noqa: F401
    acls,
    configs,
    consumer_groups,
    elections,
    fetch,
    group_offsets,
    groups,
    metadata,
    offsets,
    produce,
    quotas,
    reassignments,
    sasl,
    topics,
    transactions,
    users,
    versions,
)
from cordwood.kafka.connection import Connection
from cordwood.kafka.faults import FaultyConnection
from cordwood.kafka.frames import ReadSpace
from cordwood.kafka.session import Session
from cordwood.service import Service

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 1


class KafkaDoor:
    def __init__(self, service: Service, listener: str) -> None:
        self._service = service
        self._endpoint = next(each for each in service.config.listeners if each.name == listener)
        self._space = ReadSpace()
        self._connections: set[Connection] = set()
        self._connection_type = FaultyConnection if service.faults else Connection

    def admit(self, transport: asyncio.Transport, first_bytes: bytes) -> None:
        host, port, *_ = transport.get_extra_info("peername") or ("", 0)
        account = None
        if not self._endpoint.needs_sign_in:
            account = self._service.accounts.without_sign_in(transport.get_extra_info("peercert"))
            if account is None:
                logger.warning("None of ssl.principal.mapping.rules fits the certificate of %s", host)
                transport.close()
                return
        session = Session(self._endpoint.name, host, port, account, self._endpoint.needs_sign_in)
        connection = self._connection_type(transport, self._service, session, self._space)
        self._connections.add(connection)
        connection.finished.add_done_callback(lambda _: self._connections.discard(connection))
        # uvloop chooses between plain and buffered reads only when reading starts.
        transport.pause_reading()
        transport.set_protocol(connection)
        transport.resume_reading()
        connection.feed(first_bytes)

    async def close(self) -> None:
        for end in (Connection.close, Connection.abort):
            if connections := list(self._connections):
                for connection in connections:
                    end(connection)
                await asyncio.wait([each.finished for each in connections], timeout=_CLOSING_SECONDS)
