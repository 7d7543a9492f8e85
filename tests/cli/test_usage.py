import re

import httpx
import pytest

from tests.cli.meshes import agent, with_client
from tests.cli.rig import Rig

HTTP = '[http]\nlisten = "127.0.0.1:0"\ntoken = "the-operators"\n'


@pytest.mark.slow
def test_one_chains_usage_shows_everywhere(tmp_path):
    rig = Rig(tmp_path, HTTP + agent("spender") + agent("echo"))
    known = {"input_tokens": 2400, "output_tokens": 60, "cached_tokens": None, "cost": 0.2}
    with rig.up() as node:
        assert rig.json("ask", "spender", "go", "--peer", "\x1b[2Jann")["usage"] == known | {
            "unknown_turns": 1
        }
        assert [re.split(r"  +", line) for line in rig.run("usage").stdout.splitlines()] == [
            ["AGENT", "TURNS", "INPUT", "OUTPUT", "CACHED", "COST", "TURNS OF UNKNOWN COST"],
            ["spender", "2", "2,400", "60", "unknown", "$0.2000", "0"],
            ["echo", "1", "unknown", "unknown", "unknown", "unknown", "1"],
            ["total", "3", "2,400", "60", "unknown", "$0.2000", "1"],
        ]
        rows = rig.json("usage", "--by", "peer", "--since", "7d")
        assert rows == [known | {"key": "\x1b[2Jann", "unknown_turns": 1}]

        trace = rig.run("trace").stdout.splitlines()
        assert trace[1].endswith("(tokens 1,200 in, 30 out; cost $0.1000): go")
        assert "(tokens unknown; cost unknown)" in trace[2]
        assert trace[-1] == "tokens 2,400 in, 60 out; cost $0.2000; 1 turn of unknown cost"
        assert re.search(r"spender answered after \S+ \(tokens 1,200 in, 30 out; cost \$0.1000\)", node.log)

        # A third tenth, which floats would not sum to 0.3.
        with_client(rig, lambda client: client.ask("spender", "go", max_turns=1))
        page = httpx.get(f"{node.url}/metrics", headers={"Authorization": "Bearer the-operators"}).text
        assert [line for line in page.splitlines() if re.match(r"agentmesh_\w*(tokens|cost)", line)] == [
            'agentmesh_input_tokens_total{agent="spender"} 3600.0',
            'agentmesh_output_tokens_total{agent="spender"} 90.0',
            'agentmesh_cost_dollars_total{agent="spender"} 0.3',
            'agentmesh_unknown_cost_turns_total{agent="spender"} 0.0',
            'agentmesh_unknown_cost_turns_total{agent="echo"} 1.0',
        ]
