// One chain as a sequence diagram. It is a list of rows, so that its text can be selected and read aloud.

import { explain, get } from "./connection.js";
import { byId, element, reconcile, roving, setText } from "./dom.js";
import { ORIGIN, sendersOf } from "./model.js";
import { cost, counted, span, toneOf } from "./words.js";

const LEAST_PAUSE_MS = 250;
const RETRY_MS = 2000;
const PATIENCE_MS = 60_000;

const refreshSteps = roving(byId("steps"), "summary");
let open = null;

/** Shows this chain from now on, or none. */
export function openChain(id) {
  if (open && open.id === id) return;
  open = { id, isStale: false, isLoading: false };
  setText(byId("chain-id"), id ?? "");
  clear(id ? "Loading…" : "Choose a chain to see who said what to whom.");
  refreshChain();
}

/** However many events ask for it, one request runs at a time, and a slow one is followed by a long pause. */
export async function refreshChain() {
  const chain = open;
  if (!chain.id) return;
  chain.isStale = true;
  if (chain.isLoading) return;
  chain.isLoading = true;
  while (chain.isStale && chain === open) {
    chain.isStale = false;
    const began = performance.now();
    let pause = LEAST_PAUSE_MS;
    try {
      const response = await get(`chains/${encodeURIComponent(chain.id)}`, AbortSignal.timeout(PATIENCE_MS));
      const trace = await response.json();
      if (chain === open) show(trace);
    } catch (error) {
      if (chain === open && (error.status === 404 || byId("sequence").hidden)) clear(explain(error));
      chain.isStale ||= ![401, 404].includes(error.status);
      pause = RETRY_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, Math.max(pause, performance.now() - began)));
  }
  chain.isLoading = false;
}

function clear(note) {
  byId("sequence").hidden = true;
  byId("steps").replaceChildren();
  setText(byId("chain-outcome"), "");
  setText(byId("chain-note"), note);
}

function show(trace) {
  const branches = [...trace.branches].sort((a, b) => a.time - b.time);
  const lanes = [...new Set([ORIGIN, ...branches.flatMap((branch) => [...sendersOf(branch), branch.recipient])])];
  const peer = branches.find((branch) => branch.kind === "request")?.sender;

  byId("sequence").hidden = false;
  byId("sequence").style.setProperty("--lanes", lanes.length);
  setText(byId("chain-outcome"), trace.truncated ? "" : [ending(trace), priced(trace.usage)].filter(Boolean).join(", "));
  byId("chain-outcome").dataset.tone = toneOf(trace.status);
  setText(byId("chain-note"), trace.truncated ? "This is only its start. `agentmesh trace` shows all of it." : "");
  reconcile(byId("lanes"), lanes, {
    key: (name) => name,
    create: (name) => element("div", name === ORIGIN ? "origin" : "", element("bdi")),
    update({ firstChild: label }, name) {
      setText(label, name || peer || "origin");
      label.title = label.textContent;
    },
  });
  reconcile(byId("steps"), branches, {
    key: (branch) => branch.id,
    create: createStep,
    update: (step, branch) => updateStep(step, branch, lanes, trace),
  });
  refreshSteps();
}

function createStep({ kind, sender, recipient, text, hops_left: hops }) {
  const isNote = kind === "notice" || (!recipient && sendersOf({ kind, sender })[0] === ORIGIN);
  const route = `${sender || "origin"} to ${recipient || "origin"}`;
  const words = element("span", "words", element("b", "", kind || "message"), " ", element("bdi", "", gist(text, isNote)));
  const track = element("span", "track", element("span", "unseen", `${route}: `), words);
  if (!isNote) track.append(...sendersOf({ kind, sender }).map(() => element("span", "arrow")));
  const facts = hops === null || !recipient ? "" : `, ${counted(hops, "hop")} left`;
  const details = element(
    "details",
    "",
    element("summary", "", element("span", "when"), track, element("span", "outcome")),
    element(
      "div",
      "whole",
      element("p", "", element("bdi", "", sender || "origin"), ` → ${recipient || "origin"}${facts}`),
      element("pre", "", text || "(no text)"),
    ),
  );
  const step = element("li", isNote ? "note" : "", details);
  step.dataset.kind = kind;
  return step;
}

function updateStep(step, branch, lanes, trace) {
  const [when, track, outcome] = step.querySelector("summary").children;
  const to = lanes.indexOf(branch.recipient);
  const from = sendersOf(branch).map((name) => lanes.indexOf(name));
  step.dataset.status = branch.status;
  step.dataset.tone = toneOf(branch.status);
  setText(when, `+${span(branch.time - trace.began)}`);
  setText(outcome, outcomeOf(branch));
  const [left, right] = [Math.min(to, ...from), Math.max(to, ...from)];
  track.style.setProperty("--left", left);
  track.style.setProperty("--right", right);
  // The words run towards the side that has more room.
  track.classList.toggle("late", left + right >= lanes.length);
  track.querySelectorAll(".arrow").forEach((arrow, index) => {
    arrow.style.setProperty("--left", Math.min(from[index], to));
    arrow.style.setProperty("--span", Math.abs(from[index] - to) || 0.5);
    arrow.classList.toggle("back", to < from[index]);
  });
}

/** A notice's first paragraph names the cause. The rest repeats the message above it. */
const gist = (text, isNote) => (isNote ? text.split("\n\n")[0] : text.slice(0, 300));

function outcomeOf({ status, reason, duration, attempts, usage }) {
  if (status === "dropped") return `dropped\n${reason}`;
  const again = attempts > 1 && `attempt ${attempts}`;
  const took = status !== "running" && duration !== null && span(duration);
  const first = status === "answered" ? took : [status, took].filter(Boolean).join(", ");
  return [first, reason !== status && reason, again, priced(usage)].filter(Boolean).join("\n");
}

const priced = (usage) => usage !== null && usage.cost !== null && cost(usage);

function ending({ status, reason, turns, duration }) {
  if (duration === null) return `open, ${counted(turns, "turn")} so far`;
  const cause = !reason ? "" : status === "stopped" && reason !== "cancelled" ? ` by ${reason}` : ` (${reason})`;
  return `${status}${cause} after ${counted(turns, "turn")}, ${span(duration)}`;
}
