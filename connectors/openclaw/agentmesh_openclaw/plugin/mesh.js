// The mesh's WebSocket channel: a short connection for each call, and a lasting one for late answers.

import { setTimeout as sleep } from "node:timers/promises";

const HEARTBEAT_MS = 20_000;
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 15_000;
const DEFAULT_TIMEOUT_SECONDS = 3600;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
// After any close code but a normal one, the mesh keeps an answer that was on its way.
const CUT_SHORT = 4000;

export class MeshWentAway extends Error {}

/**
 * Returns the tool's text. Aborting hangs up, and that cancels the agent that was asked.
 * Meanwhile `onWaiting` is called whenever the mesh answers a ping.
 */
export async function call(account, { tool, args, session, signal, onWaiting }) {
  const seconds = account.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS;
  const timeout = AbortSignal.timeout(Math.min(Math.ceil(seconds * 1000), LONGEST_TIMER_MS));
  try {
    return await connect(account, {
      features: "calls-only",
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
      onOpen: (send) => send({ type: "call", id: 1, tool, arguments: args, session }),
      onFrame({ type, text }, finish) {
        if (type === "pong") onWaiting?.();
        if (type === "result") finish(null, text ?? "");
        if (type === "error") finish(new Error(`The mesh could not run the call. ${text}`));
      },
    });
  } catch (error) {
    throw timeout.aborted ? new Error(`The mesh gave no answer in ${seconds} seconds.`) : error;
  }
}

/**
 * Passes late answers on until it is aborted. The mesh keeps each until `onAnswer` has returned, since only then
 * is the ping that follows it answered.
 */
export async function listen(account, { signal, onAnswer, onConnected, onLost }) {
  let pause = FIRST_PAUSE_MS;
  while (!signal.aborted) {
    try {
      await connect(account, {
        signal,
        onOpen() {
          pause = FIRST_PAUSE_MS;
          onConnected();
        },
        onFrame: (frame) => frame.type === "message" && onAnswer(frame),
      });
    } catch (error) {
      if (!signal.aborted) onLost(error);
    }
    await sleep(pause, undefined, { signal }).catch(() => {});
    pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
  }
}

/** Runs one connection, until `onFrame` calls `finish(error, value)` or the connection ends. */
function connect(account, { features, signal, onOpen, onFrame }) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const url = new URL(account.url);
    if (features) url.searchParams.set("features", features);
    const socket = new WebSocket(url, { headers: { Authorization: `Bearer ${account.token}` } });
    const send = (frame) => socket.send(JSON.stringify(frame));
    const abort = () => finish(signal.reason);
    let opened = false;
    let silentBeats = 0;

    const heartbeat = setInterval(() => {
      if (++silentBeats > 2) finish(new MeshWentAway("The mesh has stopped answering."));
      else if (opened) send({ type: "ping" });
    }, HEARTBEAT_MS);

    function finish(error, value) {
      clearInterval(heartbeat);
      signal.removeEventListener("abort", abort);
      socket.onopen = socket.onmessage = socket.onerror = socket.onclose = null;
      socket.close(error ? CUT_SHORT : undefined);
      if (error) reject(error);
      else resolve(value);
    }

    signal.addEventListener("abort", abort);
    socket.onopen = () => {
      opened = true;
      onOpen(send);
    };
    socket.onmessage = ({ data }) => {
      silentBeats = 0;
      try {
        onFrame(JSON.parse(data), finish);
      } catch (error) {
        finish(error);
      }
    };
    // Node doesn't tell a refused token from a closed port.
    socket.onerror = socket.onclose = () => {
      const cure = "Start it; if it is running, run `agentmesh link` again.";
      if (opened) finish(new MeshWentAway("The mesh went away."));
      else finish(new Error(`The mesh at ${url.host} can't be reached. ${cure}`));
    };
  });
}
