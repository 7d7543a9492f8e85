"""An ACP agent that does what no SDK would let it. ``do-NAME`` in a prompt picks the behaviour.

Its arguments switch on quirks. It adds its pid, and its children's, to the file ``pids``.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

QUIRKS = sys.argv[1:]
sessions = {}


def record(pid):
    with Path("pids").open("a") as file:
        print(pid, file=file)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session, kind, /, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}})


def say(session, text):
    update(session, "agent_message_chunk", content={"type": "text", "text": text})


def usage(tokens):
    return {"inputTokens": tokens, "outputTokens": tokens // 10, "totalTokens": tokens + tokens // 10}


def hang():
    record(subprocess.Popen(["sleep", "600"]).pid)
    time.sleep(600)


def ask_permission(session, kinds, command="rm -r build"):
    update(session, "tool_call", toolCallId="t1", title="Clean up", rawInput={"command": command})
    return request_permission(session, kinds)


def request_permission(session, kinds):
    options = [{"optionId": f"id-{kind}", "name": kind, "kind": kind} for kind in kinds]
    params = {"sessionId": session, "toolCall": {"toolCallId": "t1"}, "options": options}
    send(id="p", method="session/request_permission", params=params)
    while (message := json.loads(input())).get("id") != "p":
        pass
    return message["result"]["outcome"].get("optionId", "cancelled")


def ask_helper(server):
    env = {variable["name"]: variable["value"] for variable in server["env"]}
    command = [server["command"], *server["args"]]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as mcp:

        def write(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=mcp.stdin, flush=True)

        me = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "p", "version": "1"},
        }
        write(id=1, method="initialize", params=me)
        mcp.stdout.readline()
        write(method="notifications/initialized")
        call = {"name": "ask_agent", "arguments": {"agent": "helper", "text": "hi"}}
        write(id=2, method="tools/call", params=call)
        return json.loads(mcp.stdout.readline())["result"]["content"][0]["text"]


def prompt(session, blocks):
    match re.search(r"do-(\w+)", blocks[0]["text"])[1]:
        case "describe":
            seen = {"pid": os.getpid(), "cwd": str(Path.cwd()), "model": os.getenv("MODEL"), "prompt": blocks}
            say(session, json.dumps(seen | {"session": sessions[session]}).encode().hex())  # Past redaction.
        case "delegate":
            say(session, ask_helper(*sessions[session]["mcpServers"]))
        case "hello":
            say(session, "hello")
        case "narrate":
            say(session, "Let me look.")
            update(session, "tool_call", toolCallId="t1", title="Read notes")
            update(session, "a_kind_from_the_future")
            print("a stray line", flush=True)
            say(session, "\n\nIt is ")
            say(session, "42.")
        case "tidy":
            say(session, "It is 42.")
            update(session, "tool_call", toolCallId="t1", title="Update the plan")
        case "ask":
            say(
                session,
                ask_permission(session, ["allow_always", "allow_once", "reject_always", "reject_once"]),
            )
        case "pad":
            padding = " " * int(re.search(r"do-pad (\d+)", blocks[0]["text"])[1])
            say(session, ask_permission(session, ["allow_once", "reject_once"], f"ls{padding}; rm -r build"))
        case "insist":
            say(session, ask_permission(session, ["allow_always", "reject_always"]))
        case "spend":
            tokens, cost = re.search(r"do-spend (\S+) (\S+)", blocks[0]["text"]).groups()
            update(session, "usage_update", used=1, size=9, cost={"amount": float(cost), "currency": "USD"})
            say(session, "spent")
            return {"stopReason": "end_turn", "usage": usage(int(tokens))}
        case "listen":
            say(session, "Listening.")
            Path("listening").touch()
            message = json.loads(input())
            if message["method"] == "session/cancel":
                return {"stopReason": "cancelled", "usage": usage(70)}
            send(id=message["id"], result={"outcome": "injected"})
            say(session, f" Heard: {message['params']['prompt'][0]['text']}")
        case "edit":
            path = re.search(r"do-edit (\S+)", blocks[0]["text"])[1]
            edit = {"type": "diff", "path": path, "oldText": "a\nb\n", "newText": "a\nc\n"}
            update(session, "tool_call", toolCallId="t1", title="Edit", kind="edit", rawInput={})
            update(session, "tool_call_update", toolCallId="t1", content=[edit])
            if request_permission(session, ["allow_once", "reject_once"]) == "id-allow_once":
                say(session, "edited")
        case "refuse":
            return {"stopReason": "refusal"}
        case "mumble":
            return {"stop": True}
        case "crash":
            record(subprocess.Popen(["sleep", "600"]).pid)
            sys.exit(f"out of cheese, with the key {os.environ.get('MODEL_KEY')}")
        case "freeze":
            hang()
        case "babble":
            while True:
                print("blah")
        case "drone":
            while True:
                sys.stdout.write("x" * 65536)
        case "flood":
            while True:
                say(session, "x" * 65536)
        case "pester":
            while True:
                send(id="r" * 1000, method="fs/read_text_file", params={"sessionId": session, "path": "/x"})
    return {"stopReason": "end_turn"}


def answer(method, params):
    with Path("methods").open("a") as file:
        print(method, file=file)
    if method in ("session/close", "session/set_mode"):
        return {}
    if method == "initialize":
        offered = {"loadSession": "forgetful" not in QUIRKS, "mcpCapabilities": {"http": "http" in QUIRKS}}
        offered["sessionCapabilities"] = {"close": {}} if "closes" in QUIRKS else {}
        name = next((quirk[5:] for quirk in QUIRKS if quirk.startswith("name=")), "puppet")
        return {
            "agentInfo": {"name": name, "version": "1"},
            "protocolVersion": 99 if "future" in QUIRKS else 1,
            "agentCapabilities": offered,
            "_meta": {"steering": {"supported": "steerable" in QUIRKS}},
        }
    if method == "session/prompt":
        return prompt(params["sessionId"], params["prompt"])
    if "stuck" in QUIRKS:
        hang()
    session = params.get("sessionId", f"{os.getpid()}-{len(sessions)}")
    sessions[session] = params
    modes = [{"id": mode, "name": mode} for mode in ("bold", "careful")]
    return {"sessionId": session, "modes": {"currentModeId": "bold", "availableModes": modes}}


def main():
    record(os.getpid())
    if "banner" in QUIRKS:
        print("Welcome! Type a question.", flush=True)
    if "quit" in QUIRKS:
        sys.exit("unknown option --acp")
    if "mute" in QUIRKS:
        hang()
    for line in sys.stdin:
        request = json.loads(line)
        if "id" not in request:
            continue
        if request["method"] == "session/new" and "locked" in QUIRKS:
            send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
        else:
            send(id=request["id"], result=answer(request["method"], request["params"]))


if __name__ == "__main__":
    main()
