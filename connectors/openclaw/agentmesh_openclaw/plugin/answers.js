// Turns a late answer into a turn of the session that asked.

import { setTimeout as sleep } from "node:timers/promises";

const ATTEMPTS = 60;
const PAUSE_MS = 5_000;

/** Never throws. The mesh won't send the answer again, so this outwaits a gateway that is starting. */
export async function takeAnswer(api, channel, account, frame) {
  const isKnown = isSessionKey(frame.session);
  const sessionKey = isKnown ? frame.session : inbox(channel, account);
  for (let attempt = 1; ; attempt++) {
    try {
      await api.runtime.subagent.run({
        sessionKey,
        message: wording(frame),
        // If the chat is what fails, the session should still get the answer.
        deliver: isKnown && attempt <= ATTEMPTS / 2 && hasOwnChat(api, channel, account, sessionKey),
        idempotencyKey: `${channel}-${frame.id}`,
      });
      return;
    } catch (error) {
      const last = attempt === ATTEMPTS;
      if (attempt === 1 || last) {
        const next = last ? `Read it with: agentmesh trace ${frame.chain}` : "Trying again.";
        api.logger.warn(`agentmesh: ${sessionKey} did not take an answer (${error.message}). ${next}`);
      }
      if (last) return;
      await sleep(PAUSE_MS, undefined, { ref: false });
    }
  }
}

// For a call with no session, the mesh makes an id up.
const isSessionKey = (session) => session === "global" || session?.startsWith("agent:");

const inbox = (channel, { agent }) => `${agent ? `agent:${agent}:` : ""}${channel}-answers`;

/** A reply into our own channel would be a new task, whose answer would get a reply, and so on. */
function hasOwnChat(api, channel, account, sessionKey) {
  const agentId = sessionKey.split(":")[1] ?? account.agent ?? "main";
  const entry = api.runtime.agent.session.getSessionEntry({ agentId, sessionKey });
  const chat = entry?.delivery?.context;
  return Boolean(chat?.to) && chat.channel !== channel;
}

/** The label comes first, so that an answer such as "/reset" is no command. */
function wording({ kind, from, text }) {
  const what = kind === "notice" ? "A notice about a task that you sent" : `${from} answers a task that you sent`;
  return `[agentmesh] ${what}. This is not from your user, and needs no reply to its sender.\n\n${text ?? ""}`;
}
