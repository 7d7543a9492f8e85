// A chain's messages as a sequence diagram. It is a list of rows, so that its text can be selected and read aloud.

import { download, getJson } from "./connection.js";
import { byId, element, onPress, reconcile, roving, setText } from "./dom.js";
import { ASKER, sendersOf } from "./model.js";
import { askerOf, bytes, cost, counted, moment, span, toneOf } from "./words.js";

// With less room than this, in pixels, the rows have no lanes.
const ROOM_FOR_A_LANE = 64;
const ROOM_BESIDE_LANES = 154;
const LEAST_ROOM = 480;
const LONGEST_CLOSED_REPLY = 40;

const sequence = byId("sequence");
const refreshSteps = roving(byId("steps"), "summary");

export function clearSequence() {
  sequence.hidden = true;
  byId("steps").replaceChildren();
}

export function showSequence(story, onError) {
  const branches = story.branches.toSorted((a, b) => a.time - b.time);
  const lanes = [...new Set([ASKER, ...branches.flatMap((branch) => [...sendersOf(branch), branch.recipient])])];
  sequence.hidden = false;
  sequence.style.setProperty("--lanes", lanes.length);
  reconcile(byId("lanes"), lanes, {
    key: (name) => name,
    create: (name) => element("div", name === ASKER ? "asker" : "", element("bdi")),
    update({ firstChild: label }, name) {
      setText(label, name || askerOf(story));
      label.title = label.textContent;
    },
  });
  fit();
  reconcile(byId("steps"), branches, {
    key: (branch) => branch.id,
    create: (branch) => createStep(branch, story, onError),
    update: (step, branch) => updateStep(step, branch, lanes, story),
  });
  refreshSteps();
}

function fit() {
  const needed = ROOM_BESIDE_LANES + byId("lanes").children.length * ROOM_FOR_A_LANE;
  sequence.classList.toggle("listed", byId("chain").clientWidth < Math.max(needed, LEAST_ROOM));
}

new ResizeObserver(fit).observe(byId("chain"));

function createStep(branch, story, onError) {
  const { id, kind, sender, recipient, text, time, hops_left: hops, left_out: leftOut, files = [] } = branch;
  const path = `chains/${encodeURIComponent(story.chain)}`;
  const isNote = kind === "notice" || (!recipient && sendersOf(branch)[0] === ASKER);
  const names = [kind === "request" || !sender ? askerOf(story) : sender, recipient || askerOf(story)];
  const route = () => [element("bdi", "", names[0]), " → ", element("bdi", "", names[1])];

  const words = element("span", "words", element("b", "", kind), " ", element("bdi", "", gist(text, isNote)));
  const track = element("span", "track", element("span", "route", ...route()), words);
  if (!isNote) track.append(...sendersOf(branch).map(() => element("span", "arrow")));
  const summary = element("summary", "", element("span", "when"), track, element("span", "outcome"));

  const facts = [moment(time), hops !== null && recipient && `${counted(hops, "hop")} left`].filter(Boolean);
  const body = element("pre", text ? "" : "quiet", text || story.withheld || "(no text)");
  body.dir = "auto";
  const whole = element("div", "whole", element("p", "", element("span", "", ...route(), " · "), facts.join(" · ")), body);
  if (leftOut) {
    const rest = element("button", "rest", `Show the other ${leftOut.toLocaleString("en-US")} characters`);
    const showRest = async () => {
      body.append((await getJson(`${path}/messages/${encodeURIComponent(id)}`)).text.slice(text.length));
      summary.focus({ preventScroll: true });
      rest.remove();
    };
    whole.append(onPress(rest, () => showRest().catch(onError)));
  }

  const details = element("details", "", summary, whole);
  details.open = kind === "reply" && text.length > LONGEST_CLOSED_REPLY;
  const step = element("li", isNote ? "note" : "", details);
  if (files.length) step.append(element("div", "files", ...files.map((file) => createFile(file, path, onError))));
  step.dataset.kind = kind;
  return step;
}

function createFile({ name, size, ref }, path, onError) {
  const button = element("button", "file", element("bdi", "", name), " ", element("span", "", bytes(size)));
  button.disabled = !ref;
  button.title = ref && `Download ${name}`;
  return onPress(button, () => download(`${path}/files/${encodeURIComponent(ref)}`, name).catch(onError));
}

function updateStep(step, branch, lanes, story) {
  const [when, track, outcome] = step.querySelector("summary").children;
  const to = lanes.indexOf(branch.recipient);
  const from = sendersOf(branch).map((name) => lanes.indexOf(name));
  step.dataset.status = branch.status;
  step.dataset.tone = toneOf(branch.status);
  setText(when, `+${span(branch.time - story.began)}`);
  setText(outcome, outcomeOf(branch));
  const [left, right] = [Math.min(to, ...from), Math.max(to, ...from)];
  step.style.setProperty("--left", left);
  step.style.setProperty("--right", right);
  // The words run towards the side that has more room.
  step.classList.toggle("late", left + right >= lanes.length);
  track.querySelectorAll(".arrow").forEach((arrow, index) => {
    arrow.style.setProperty("--left", Math.min(from[index], to));
    arrow.style.setProperty("--span", Math.abs(from[index] - to) || 0.5);
    arrow.classList.toggle("back", to < from[index]);
  });
}

/** A notice's first paragraph names the cause. The rest repeats the message above it. */
function gist(text, isNote) {
  const start = isNote ? text.split("\n\n")[0] : text;
  return start.length > 300 ? `${start.slice(0, 300).toWellFormed()}…` : start;
}

function outcomeOf({ status, reason, duration, attempts, usage }) {
  if (status === "dropped") return `dropped\n${reason}`;
  const again = attempts > 1 && `attempt ${attempts}`;
  const took = status !== "running" && duration !== null && span(duration);
  const first = status === "answered" ? took : status;
  const price = usage !== null && usage.cost !== null && cost(usage);
  return [first, reason !== status && reason, again, price].filter(Boolean).join("\n");
}
