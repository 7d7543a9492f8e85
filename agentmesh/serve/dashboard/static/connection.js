// Talks to the node: keeps the token, follows the feed, and comes back after any failure.

const SILENCE_MS = 20_000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 5000;

class Refusal extends Error {
  constructor(status, text) {
    super(text);
    this.status = status;
  }
}

/** The tab's own storage, so that a reload works and closing the tab forgets. A browser may forbid it. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

let token = stored((storage) => storage.getItem("token")) ?? "";

/** Takes a token, or a link that holds one. */
export function setToken(text) {
  const linked = /[#&]token=([^&]*)/.exec(text);
  token = (linked ? new URLSearchParams(`t=${linked[1].replaceAll("+", "%2B")}`).get("t") : text).trim();
  stored((storage) => storage.setItem("token", token));
}

export async function get(path, signal) {
  // A header holds bytes, and no control characters.
  const bytes = new TextEncoder().encode(token.replace(/\p{Cc}/gu, ""));
  const headers = { Authorization: `Bearer ${Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")}` };
  const response = await fetch(`dashboard/${path}`, { headers, signal });
  if (response.ok) return response;
  const isOurs = response.headers.get("content-type")?.startsWith("text/plain");
  throw new Refusal(response.status, isOurs ? (await response.text()).trim() : `HTTP ${response.status}.`);
}

export const explain = (error) => (error instanceof Refusal ? error.message : "The mesh does not answer.");

/** Calls `onFrame` with each line of the feed, and `onLoss` with a state and its cause. Returns `restart`. */
export function follow(onFrame, onLoss) {
  let current, retry;
  let pause = FIRST_RETRY_MS;

  async function read(attempt) {
    const giveUpLater = () => setTimeout(() => attempt.abort(), SILENCE_MS);
    let watchdog = giveUpLater();
    try {
      for await (const frame of frames(await get("feed", attempt.signal))) {
        clearTimeout(watchdog);
        watchdog = giveUpLater();
        if (frame.problem) throw new Refusal(503, frame.problem);
        if (frame.status) pause = FIRST_RETRY_MS;
        onFrame(frame);
      }
    } catch (error) {
      return error;
    } finally {
      clearTimeout(watchdog);
      attempt.abort();
    }
  }

  async function restart() {
    clearTimeout(retry);
    current?.abort();
    const attempt = (current = new AbortController());
    // A browser allows six connections to an address, so tabs that nobody looks at must not hold one.
    if (document.hidden) return;
    if (!token) return onLoss("locked", "This page needs a token");
    const error = await read(attempt);
    if (attempt !== current) return;
    if (error?.status === 401) onLoss("locked", "The mesh does not accept this token");
    else onLoss("lost", explain(error));
    retry = setTimeout(restart, pause);
    pause = Math.min(2 * pause, LAST_RETRY_MS);
  }

  document.addEventListener("visibilitychange", restart);
  return restart;
}

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}
