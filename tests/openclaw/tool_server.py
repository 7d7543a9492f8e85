"""An MCP server on stdio with one tool. Written by hand, since OpenClaw starts one for every session."""

import json
import sys

TEXT = {"type": "string"}
TOOL = {
    "name": "ask_agent",
    "description": "Asks an agent",
    "inputSchema": {"type": "object", "properties": {"agent": TEXT, "text": TEXT}},
}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "tools", "version": "1"},
    },
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": [{"type": "text", "text": "forty-two"}]},
}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = RESULTS.get(request["method"], {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
