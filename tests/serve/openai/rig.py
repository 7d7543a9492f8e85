"""A mesh with an ``openai-server``, and OpenAI's own SDK as its client."""

import ssl
from contextlib import asynccontextmanager

import httpx
import openai

from agentmesh.serve.openai import OpenAIServer

TOKENS = {"ann": "anns-own-token", "bob": "bobs-own-token"}
# Reading the system's authorities would take most of a test's time.
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def remember(turn):
    """Answers with the first line of all that its session has been sent."""
    heard = [*(await turn.memory.get("heard") or []), turn.text.partition("\n")[0]]
    await turn.memory.put("heard", heard)
    return " ".join(heard)


class Rig:
    """``turns`` are those of the agent ``worker``, which does what ``handler`` does."""

    def __init__(self, make_mesh):
        self._make_mesh = make_mesh
        self.turns = []

    @asynccontextmanager
    async def running(self, handler=remember, *, settings=None, agent=None, **options):
        async def worker(turn):
            self.turns.append(turn)
            return await handler(turn)

        async def echo(turn):
            return f"@worker {turn.text}"

        self.mesh, self.server = (
            self._make_mesh(**settings or {}),
            OpenAIServer(listen="127.0.0.1:0", tokens=TOKENS),
        )
        self.mesh.agent("worker", **agent or {})(worker)
        self.mesh.agent("echo")(echo)
        self.mesh.add("web", self.server, **options)
        transport = openai.DefaultAsyncHttpxClient(verify=NO_TLS, trust_env=False)
        async with self.mesh, httpx.AsyncClient(verify=NO_TLS, trust_env=False, timeout=60) as self.http:
            self.url = self.server.url
            async with openai.AsyncOpenAI(
                base_url=f"{self.url}/v1", api_key=TOKENS["ann"], http_client=transport
            ) as self.sdk:
                yield self

    async def create(self, messages, **keywords):
        messages = [user(messages)] if isinstance(messages, str) else messages
        return await self.sdk.chat.completions.create(**{"model": "worker", "messages": messages, **keywords})

    async def say(self, history, content, *, stream=False, **keywords):
        """Adds the message and its answer to the history, as a chat program does."""
        messages = [*history, user(content)]
        answer = await self.create(messages, stream=stream, **keywords)
        text = (
            "".join([piece(chunk) async for chunk in answer]) if stream else answer.choices[0].message.content
        )
        history[:] = [*messages, {"role": "assistant", "content": text}]
        return text


def user(content):
    return {"role": "user", "content": content}


def piece(chunk):
    return "".join(choice.delta.content or "" for choice in chunk.choices)
