import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from agentmesh.bus.records.changes import changed, changes

KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.lists(KEYS), lambda inner: st.dictionaries(KEYS, inner)
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_the_changes_lead_from_one_object_to_the_other_and_leave_the_first_alone(old, new):
    before = copy.deepcopy(old)
    assert changed(old, json.loads(json.dumps(list(changes(old, new))))) == new
    assert old == before and not list(changes(new, new))
