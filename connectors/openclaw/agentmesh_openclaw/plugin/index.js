// The agentmesh plugin for OpenClaw. `agentmesh link AGENT --apply` installs it, and overwrites any edits.

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";

import { answerTaker } from "./answers.js";
import { call, listen, MeshWentAway } from "./mesh.js";

const ID = "agentmesh";
const TOOLS = JSON.parse(readFileSync(new URL("./tools.json", import.meta.url), "utf8"));
const MESH_SESSION = /^agent:[^:]+:agentmesh:(direct|group):/;
const AWAIT_THE_ANSWER =
  "The person has not answered yet. Do nothing more, and end your turn: the answer comes in a later message.";

export default {
  id: ID,
  name: ID,
  register(api) {
    api.registerChannel({ plugin: channel(api) });
    for (const spec of TOOLS) {
      // As OpenClaw names those of the MCP server, so that one tool policy fits both.
      const name = `${ID}__${spec.name}`;
      const make = (context) => ({ ...spec, name, label: name, execute: runner(api, spec, context) });
      api.registerTool((context) => (isOfUse(spec, context) ? make(context) : null), { name });
    }
  },
};

/** In a chat of OpenClaw's own, the mesh has nobody to ask. */
const isOfUse = (spec, { sessionKey }) => spec.name !== "ask_user" || !sessionKey || MESH_SESSION.test(sessionKey);

const accountIn = (config) => ({ ...config?.channels?.[ID], accountId: "default" });
const isConfigured = (account) => Boolean(account.url && account.token);
const asResult = (text) => ({ content: [{ type: "text", text }], details: {} });

/** The session comes from OpenClaw, never from the model. */
function runner(api, spec, context) {
  return async (_callId, args, signal) => {
    const account = accountIn(context.getRuntimeConfig?.() ?? api.config);
    if (!isConfigured(account)) throw new Error(`channels.${ID} is not set. Run \`agentmesh link\`.`);
    const session = context.sessionKey;
    const onWaiting = () => reportWait(session).catch(({ message }) => api.logger.warn(`agentmesh: ${message}`));
    try {
      return asResult(await call(account, { tool: spec.name, args, session, signal, onWaiting }));
    } catch (error) {
      // The question outlives the mesh's process, whose successor prompts this session again.
      if (spec.name === "ask_user" && error instanceof MeshWentAway) return asResult(AWAIT_THE_ANSWER);
      throw error;
    }
  };
}

/** OpenClaw aborts a run after 15 minutes with no activity. Of a plugin's events, only a tool's count as that. */
async function reportWait(sessionKey) {
  const { emitDiagnosticEvent } = await import("openclaw/plugin-sdk/diagnostic-runtime");
  const step = { sessionKey, toolName: `${ID}__wait`, toolCallId: randomUUID() };
  emitDiagnosticEvent({ ...step, type: "tool.execution.started" });
  emitDiagnosticEvent({ ...step, type: "tool.execution.completed", durationMs: 0 });
}

const targetOf = (raw) => String(raw ?? "").trim().replace(/^agentmesh:/, "");

/** A target is an agent, or a chat as channel:chat[:thread]. */
async function send(config, { to, text, session, signal }) {
  const target = targetOf(to);
  const [tool, args, receipt] = target.includes(":")
    ? ["post", { to: target, text }, "Posted"]
    : ["send_to_agent", { agent: target, text }, "Sent"];
  const outcome = await call(accountIn(config), { tool, args, session, signal });
  if (!outcome.startsWith(receipt)) throw new Error(outcome);
  return outcome;
}

function channel(api) {
  return {
    id: ID,
    meta: { id: ID, label: ID, selectionLabel: ID, docsPath: "/plugins", blurb: "The agents and chats of a mesh." },
    capabilities: { chatTypes: ["direct"] },
    reload: { configPrefixes: [`channels.${ID}`] },
    config: { listAccountIds: () => ["default"], resolveAccount: accountIn, isConfigured },
    messaging: {
      normalizeTarget: (raw) => targetOf(raw) || undefined,
      inferTargetChatType: () => "direct",
      targetResolver: { looksLikeId: (raw) => Boolean(targetOf(raw)), hint: "<agent, or channel:chat>" },
      // OpenClaw notes a target as its session's chat. By default that is the main session, whose
      // replies would then go to the mesh.
      resolveOutboundSessionRoute({ agentId, target }) {
        const [to, sessionKey] = [targetOf(target), `agent:${agentId}:${ID}-sent`];
        const peer = { kind: "direct", id: to };
        return { sessionKey, baseSessionKey: sessionKey, peer, chatType: "direct", from: `${ID}:${to}`, to };
      },
    },
    // The `message` tool comes this way, which unlike `outbound` is told the session.
    actions: {
      describeMessageTool: () => ({ actions: ["send"] }),
      supportsAction: ({ action }) => action === "send",
      async handleAction({ cfg, params, sessionKey }) {
        const message = { to: params.to ?? params.target, text: params.message, session: sessionKey ?? undefined };
        return asResult(await send(cfg, message));
      },
    },
    outbound: {
      deliveryMode: "direct",
      async sendText({ cfg, to, text, signal }) {
        await send(cfg, { to, text, signal });
        return { channel: ID, messageId: randomUUID() };
      },
    },
    gateway: {
      async startAccount({ account, abortSignal, setStatus }) {
        const { accountId } = account;
        let problem;
        await listen(account, {
          signal: abortSignal,
          onAnswer: answerTaker(api, ID, account, abortSignal),
          onConnected() {
            problem = undefined;
            api.logger.info("agentmesh: connected to the mesh");
            setStatus({ accountId, lastError: null });
          },
          onLost({ message }) {
            if (message !== problem) api.logger.warn(`agentmesh: ${message}`);
            problem = message;
            // Not `connected: false`, which would fail the whole gateway's /readyz while the mesh is down.
            setStatus({ accountId, lastError: message });
          },
        });
      },
    },
  };
}
