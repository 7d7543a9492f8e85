"""Importing this breaks a node: the first request of each session is stored after the second."""

import asyncio
from contextlib import suppress

from agentmesh.bus.mail.mailboxes import Mailboxes

LONGEST_DELAY = 5

post = Mailboxes.post
overtaken = {}
late_posts = []


async def post_out_of_order(self, mailbox, message):
    async def post_late():
        with suppress(TimeoutError):
            await asyncio.wait_for(overtaken[mailbox].wait(), LONGEST_DELAY)
        await post(self, mailbox, message)

    if message.kind != "request":
        await post(self, mailbox, message)
    elif mailbox in overtaken:
        await post(self, mailbox, message)
        overtaken[mailbox].set()
    else:
        overtaken[mailbox] = asyncio.Event()
        late_posts.append(asyncio.create_task(post_late()))


Mailboxes.post = post_out_of_order
