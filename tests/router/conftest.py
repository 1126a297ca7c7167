"""Every router here listens on loopback, on a free port."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from websockets.client import ClientProtocol
from websockets.frames import Opcode
from websockets.uri import parse_uri


class Raw:
    """A client that does only what a test tells it to: it reads and pongs only when asked."""

    def __init__(self, stream, protocol):
        self.stream, self.protocol, self.events = stream, protocol, []

    async def flush(self):
        if data := b"".join(self.protocol.data_to_send()):
            await self.stream.send(data)

    async def send(self, *frames):
        for frame in frames:
            self.protocol.send_text(
                frame if isinstance(frame, bytes) else json.dumps(frame).encode()
            )
        await self.flush()

    async def event(self):
        with anyio.fail_after(60):
            while not self.events:
                self.protocol.receive_data(await self.stream.receive())
                self.events += self.protocol.events_received()
        return self.events.pop(0)

    async def text(self):
        while (frame := await self.event()).opcode is not Opcode.TEXT:
            assert frame.opcode is not Opcode.CLOSE, frame
        return bytes(frame.data)

    async def receive(self):
        return json.loads(await self.text())

    async def close_code(self):
        while (await self.event()).opcode is not Opcode.CLOSE:
            pass
        return self.protocol.close_rcvd.code


@pytest.fixture
def raw():
    @asynccontextmanager
    async def opened(server, query="", headers=(), host="127.0.0.1", **options):
        uri = parse_uri(f"ws://localhost:{server.port}/{query}")
        protocol = ClientProtocol(uri, max_size=None, **options)
        request = protocol.connect()
        request.headers.update(headers)
        protocol.send_request(request)
        async with await anyio.connect_tcp(host, server.port) as stream:
            client = Raw(stream, protocol)
            await client.flush()
            client.response = await client.event()
            client.status = client.response.status_code
            if client.status == 101:
                client.id = (await client.receive())["agent_id"]
            yield client

    return opened


@pytest.fixture
def until():
    async def wait(condition):
        with anyio.fail_after(60):
            while True:
                met = condition()
                if await met if hasattr(met, "__await__") else met:
                    return
                await anyio.sleep(0.02)

    return wait


@pytest.fixture
def refused():
    """`with refused("code"):` expects that `RouterError`."""
    from agentkit.router import RouterError

    return lambda code, match=None: pytest.raises(
        RouterError, match=match, check=lambda error: error.code == code
    )
