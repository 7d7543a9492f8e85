// Turns a late answer into a turn of the session that asked.

import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Spool } from "./spool.js";

const ATTEMPTS = 60;
const PAUSE_MS = 5_000;
const WAIT_MS = 60_000;
const RECENT_MESSAGES = 1000;

/**
 * Returns the function that takes an answer's frame, and goes on with those that a stop of the gateway cut off.
 * OpenClaw forgets a turn that waits behind another, so each answer stays on disk until its session has it.
 */
export function answerTaker(api, channel, account, signal) {
  const warn = (text) => api.logger.warn(`agentmesh: ${text}`);
  const spool = new Spool(join(api.runtime.state.resolveStateDir(process.env), `${channel}-answers`), warn);

  /** Never throws. It outwaits a gateway that is starting. */
  async function handOver(frame, { isNew }) {
    const isKnown = isSessionKey(frame.session);
    const sessionKey = isKnown ? frame.session : inbox(channel, account);
    const key = `${channel}-${frame.id}`;
    for (let attempt = 1; attempt <= ATTEMPTS && !signal.aborted; attempt++) {
      try {
        if ((isNew && attempt === 1) || !(await hasMessage(api, sessionKey, key))) {
          // OpenClaw refuses for good the key of a turn that was still waiting when the gateway stopped.
          const idempotencyKey = attempt === 1 ? key : `${key}:${randomUUID()}`;
          // If the chat is what fails, the session should still get the answer.
          const deliver = isKnown && attempt <= ATTEMPTS / 2 && hasOwnChat(api, channel, account, sessionKey);
          await runTurn(api, { sessionKey, message: wording(frame), deliver, idempotencyKey }, signal);
        }
        return spool.remove(frame);
      } catch (error) {
        if (attempt === 1 || attempt === ATTEMPTS) {
          const when = attempt === 1 ? "shortly" : `at the next start; \`agentmesh trace ${frame.chain}\` shows it`;
          warn(`${sessionKey} did not take an answer (${error.message}). It is tried again ${when}.`);
        }
        await sleep(PAUSE_MS, undefined, { ref: false });
      }
    }
  }

  // One after the other within a session, so that they keep their order.
  const latest = new Map();
  for (const frame of spool.frames()) {
    const before = latest.get(frame.session) ?? Promise.resolve();
    latest.set(frame.session, before.then(() => handOver(frame, { isNew: false })));
  }
  return (frame) => spool.add(frame) && handOver(frame, { isNew: true });
}

/** Throws unless the turn ends well. One that was only accepted may never begin. */
async function runTurn(api, request, signal) {
  const { runId } = await api.runtime.subagent.run(request);
  while (true) {
    const { status, endedAt, error } = await api.runtime.subagent.waitForRun({ runId, timeoutMs: WAIT_MS });
    if (status === "ok") return;
    if (status === "error" || endedAt) throw new Error(error ?? "its turn was cut off");
    await sleep(PAUSE_MS, undefined, { ref: false, signal });
  }
}

/** Once a turn's message is in the transcript, OpenClaw itself resumes the turn after a crash. */
async function hasMessage(api, sessionKey, key) {
  const { messages } = await api.runtime.subagent.getSessionMessages({ sessionKey, limit: RECENT_MESSAGES });
  return messages.some(({ idempotencyKey: its }) => its?.startsWith(`${key}:`) && its.endsWith(":user"));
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
