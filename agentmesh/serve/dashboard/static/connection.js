// Talks to the node: keeps the token, follows the feed, and comes back after any failure.

const SILENCE_MS = 20_000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 5000;
const LONGEST_REST_MS = 10_000;
const PATIENCE_MS = 60_000;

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

async function request(path, options) {
  // A header holds bytes, and no control characters.
  const bytes = new TextEncoder().encode(token.replace(/\p{Cc}/gu, ""));
  const headers = { Authorization: `Bearer ${Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")}` };
  const response = await fetch(`dashboard/${path}`, { headers, ...options });
  if (response.ok) return response;
  const isOurs = response.headers.get("content-type")?.startsWith("text/plain");
  throw new Refusal(response.status, isOurs ? (await response.text()).trim() : `HTTP ${response.status}.`);
}

const patience = () => AbortSignal.timeout(PATIENCE_MS);

export const getJson = async (path) => (await request(path, { signal: patience() })).json();

export async function post(path, body = {}) {
  return (await request(path, { method: "POST", body: JSON.stringify(body), signal: patience() })).json();
}

/** A link can't carry the token. The copy keeps the node's media type, under which nothing runs. */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}

/** Whether asking again would get the same answer. */
export const isFinal = (error) => error.status >= 400 && error.status < 500;

/**
 * Returns a function that has `load` run, again if it throws, and that resolves once a run has succeeded.
 * However many events call it, one run goes at a time, and a pause of `rest` times its length follows.
 */
export function refresher(load, { leastMs = 250, rest = 4 } = {}) {
  let next = null;
  let isRunning = false;
  let wake = () => {};

  async function run() {
    isRunning = true;
    while (next) {
      const [mine, began] = [next, performance.now()];
      let pause = LAST_RETRY_MS;
      next = null;
      try {
        await load();
        mine.resolve();
        pause = Math.min(Math.max(leastMs, rest * (performance.now() - began)), LONGEST_REST_MS);
      } catch {
        if (next) next.promise.then(mine.resolve);
        else next = { ...mine, isUrgent: false };
      }
      if (!next?.isUrgent) await new Promise((resolve) => setTimeout((wake = resolve), pause));
    }
    isRunning = false;
  }

  return ({ isUrgent = false } = {}) => {
    const { promise } = (next ??= Promise.withResolvers());
    next.isUrgent ||= isUrgent;
    if (!isRunning) run();
    else if (isUrgent) wake();
    return promise;
  };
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
      for await (const frame of frames(await request("feed", { signal: attempt.signal }))) {
        clearTimeout(watchdog);
        watchdog = giveUpLater();
        if (attempt !== current) return;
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
    if (document.hidden) return onLoss("behind");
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
