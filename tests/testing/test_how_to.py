"""Runs the examples of the page on testing, which hold the python agent to the agent contract."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "how-to" / "test-your-mesh.md"

blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
page = {"__name__": __name__}
exec(compile("\n".join(blocks), PAGE, "exec"), page)

pytestmark = page["pytestmark"]
test_the_editor_consults_the_poet = page["test_the_editor_consults_the_poet"]
test_ann_is_asked_before_a_deletion = page["test_ann_is_asked_before_a_deletion"]
TestPython = page["TestPython"]
