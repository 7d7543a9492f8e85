"""A partner of an ``a2a-server`` channel, on the official SDK's client."""

import uuid
from contextlib import asynccontextmanager

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    TaskState,
)

from agentmesh.serve.a2a import A2AServer

TOKENS = {"acme": "acme-secret", "bolt": "bolt-secret"}


def serve(mesh, options=None, **keys):
    server = A2AServer(**{"listen": "127.0.0.1:0", "tokens": TOKENS, **keys})
    mesh.add("partners", server, **options or {})
    return server


def request(*parts, wait=True, **fields):
    parts = [Part(text=part) if isinstance(part, str) else part for part in parts]
    message = Message(**{"message_id": uuid.uuid4().hex, "role": Role.ROLE_USER, "parts": parts, **fields})
    configuration = SendMessageConfiguration(return_immediately=not wait)
    return SendMessageRequest(message=message, configuration=configuration)


def state(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def answer(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


def said(task):
    return task.status.message.parts[0].text


class Partner:
    def __init__(self, http, blocking, streaming):
        self.http, self._client, self.streaming = http, blocking, streaming

    async def send(self, *parts, **fields):
        (event,) = [event async for event in self._client.send_message(request(*parts, **fields))]
        return event.task

    async def get(self, id, **fields):
        return await self._client.get_task(GetTaskRequest(id=id, **fields))

    async def cancel(self, id):
        return await self._client.cancel_task(CancelTaskRequest(id=id))

    async def list(self, **fields):
        return await self._client.list_tasks(ListTasksRequest(**fields))


@asynccontextmanager
async def partner(server, agent, name="acme"):
    headers = {"Authorization": f"Bearer {server.tokens[name]}"}
    url = f"{server.url}/agents/{agent}"
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http:
        clients = [
            await create_client(url, ClientConfig(httpx_client=http, streaming=streams))
            for streams in (False, True)
        ]
        yield Partner(http, *clients)
