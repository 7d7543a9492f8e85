"""Makes the scripted model obey the agent contract: ``model.script = steer``."""

from agentmesh.testing import decide
from tests.real.model import Fail, Hang, Say

PAUSE = 0.05
LONGEST_HANG = 120


def steer(request):
    step = decide(request.user_texts, images=len(request.images))
    step.begin()
    if step.action == "fail":
        return Fail(400, step.text)
    if step.action == "hang" and step.text:
        # Empty pieces keep the stream open until the agent hangs up.
        words = [f"{word} " for word in step.text.split()]
        return Say(step.text, chunks=words + [""] * int(LONGEST_HANG / PAUSE), delay=PAUSE)
    if step.action == "hang":
        return Hang()
    return step.text
