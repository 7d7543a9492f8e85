"""A small agent on the official SDK that obeys the agent contract. Its sessions are files in a folder."""

import asyncio
import json
import sys
import uuid
from pathlib import Path

import acp
from acp import schema

from agentmesh.testing.steering import decide


class Agent:
    def __init__(self, folder):
        self.folder = folder
        self.cancels = {}

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **rest):
        prompts = schema.PromptCapabilities(image=True)
        offered = schema.AgentCapabilities(load_session=True, prompt_capabilities=prompts)
        return schema.InitializeResponse(protocol_version=protocol_version, agent_capabilities=offered)

    async def new_session(self, cwd, **rest):
        session_id = uuid.uuid4().hex
        (self.folder / session_id).write_text("[]")
        return schema.NewSessionResponse(session_id=session_id)

    async def load_session(self, cwd, session_id, **rest):
        if not (self.folder / session_id).exists():
            raise acp.RequestError.resource_not_found(session_id)
        await self.say(session_id, "replayed history")
        return schema.LoadSessionResponse()

    async def cancel(self, session_id, **rest):
        self.cancels[session_id].set()

    async def prompt(self, session_id, prompt, **rest):
        cancelled = self.cancels[session_id] = asyncio.Event()
        file = self.folder / session_id
        texts = [*json.loads(file.read_text()), prompt[0].text]
        file.write_text(json.dumps(texts))
        step = decide(texts, images=sum(block.type == "image" for block in prompt))
        step.begin()
        if step.action == "fail":
            raise acp.RequestError.internal_error({"details": step.text})
        if step.action != "silent":
            await self.say(session_id, step.text)
        if step.action == "hang":
            await cancelled.wait()
        return schema.PromptResponse(stop_reason="cancelled" if cancelled.is_set() else "end_turn")

    async def say(self, session_id, text):
        content = schema.TextContentBlock(type="text", text=text)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
        await self.client.session_update(session_id, chunk)


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent(Path(sys.argv[1]))))
