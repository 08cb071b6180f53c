import asyncio
import contextlib

import pytest
import uvloop

from cordwood.kafka import KafkaDoor
from cordwood.listener.admission import ConnectionLimiter
from cordwood.listener.lazy_http import LazyHttpDoor
from cordwood.listener.listener import Listener
from support.security import Secrets
from support.world import World

HEALTH = b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n"
API_VERSIONS = bytes.fromhex("0000000a 0012 0000 00000001 ffff")


@pytest.mark.parametrize("sent", [HEALTH, API_VERSIONS], ids=["http", "kafka"])
def test_a_handshake_that_ends_after_the_listener_closed_is_turned_away_quietly(tmp_path, sent):
    secrets, complaints = Secrets(tmp_path), []

    async def reply(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            await writer.start_tls(secrets.context, server_hostname="127.0.0.1")
            writer.write(sent)
            return await reader.read(1)

    async def scenario():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
        async with World({"listeners": "SSL://127.0.0.1:0", **secrets.broker_settings("SSL")}) as world:
            config, service = world.node.static_config, world.service
            listener = Listener(endpoint := config.listeners[0], config, service.env.network)
            await listener.open(
                LazyHttpDoor(service, endpoint),
                KafkaDoor(service, endpoint.name),
                ConnectionLimiter(10, service.env.clock),
            )
            late = await asyncio.open_connection(*listener.address)
            # Connections are accepted in order, so once this one is answered the other has been accepted.
            assert await reply(*await asyncio.open_connection(*listener.address))
            await listener.close()
            return await reply(*late)

    assert not uvloop.run(scenario())
    assert complaints == []
