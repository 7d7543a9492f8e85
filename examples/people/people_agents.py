"""A writer, a reviewer and an analyst. They follow a few rules where real agents would ask a model."""

import anyio

from agentmesh import Turn

FIRST_DRAFT = "The office is moving to 12 Quay Street."
SECONDS_A_LEDGER = 5


async def writer(turn: Turn) -> str:
    if turn.kind != "result":
        draft = FIRST_DRAFT
    elif turn.text == "LGTM":
        return f"Approved: {await turn.memory.get('draft')}"
    else:
        draft = f"{FIRST_DRAFT} We open there on 3 May, at nine."
    await turn.memory.put("draft", draft)
    return f"@reviewer please review: {draft}"


async def reviewer(turn: Turn) -> str:
    return "LGTM" if "May" in turn.text else "Say when."


async def analyst(turn: Turn) -> str:
    # A correction starts the turn again. The same question then gets the answer that was given.
    year = await turn.ask_user("Which year?", ["2024", "2025"]) or "2025"
    ledgers = 1 if "January" in " ".join([turn.text, *turn.corrections]) else 12
    await turn.progress(f"reading the ledgers of {year}", kind="tool")
    for ledger in range(ledgers):
        if ledger:
            await anyio.sleep(SECONDS_A_LEDGER)
        await turn.spend(input_tokens=900, output_tokens=100)
    return f"Read {ledgers} of the 12 ledgers of {year}. They balance."
