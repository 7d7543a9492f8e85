// The chosen chain: who began it, whom it waits for, its questions, and what can be done about it.

import { explain, getJson, isFinal, post, refresher } from "./connection.js";
import { byId, element, onPress, reconcile, setText } from "./dom.js";
import { clearSequence, showSequence } from "./sequence.js";
import { askerOf, clock, cost, counted, moment, span, toneOf } from "./words.js";

const footer = document.querySelector("#chain footer");

/** What the address names, which may be the start of an id. */
let wanted;
let story = null;
let status = null;

/** Shows this chain from now on, or none. */
export function openChain(id) {
  if (wanted === id) return;
  wanted = id;
  clear(id ? "Loading…" : "Choose a chain to see who said what to whom.");
  refreshChain({ isUrgent: true });
}

export const refreshChain = refresher(async () => {
  const id = wanted;
  if (!id) return;
  try {
    const loaded = await getJson(`chains/${encodeURIComponent(story?.chain ?? id)}`);
    if (id === wanted) show(loaded);
  } catch (error) {
    if (id === wanted && (error.status === 404 || !story)) clear(explain(error));
    if (!isFinal(error)) throw error;
  }
});

export function noteForChain({ chain }) {
  if (wanted && chain.startsWith(wanted)) refreshChain();
}

function clear(note) {
  story = null;
  clearSequence();
  footer.hidden = byId("chain-facts").hidden = true;
  byId("questions").replaceChildren();
  for (const id of ["chain-withheld", "refusal"]) setText(byId(id), "");
  setText(byId("chain-title"), "Chain");
  setText(byId("chain-note"), note);
}

function show(loaded) {
  story = loaded;
  const hadFocus = footer.contains(document.activeElement);
  footer.hidden = byId("chain-facts").hidden = false;
  setText(byId("chain-title"), story.text.trim() || "Chain");
  setText(byId("chain-asker").firstChild, askerOf(story));
  setText(byId("chain-asker").lastChild, ` via ${story.via ?? story.channel}`);
  byId("chain-asker").title = story.peer;
  setText(byId("chain-time"), moment(story.began));
  setText(byId("chain-id"), story.chain.slice(0, 8));
  byId("chain-id").title = story.chain;
  setText(byId("chain-withheld"), story.withheld);
  setText(byId("chain-note"), story.truncated ? "Later turns lack their times here. `agentmesh trace` has all." : "");
  showSequence(story, (error) => setText(byId("refusal"), explain(error)));

  setText(byId("chain-outcome"), [ending(story), story.usage.cost !== null && cost(story.usage)].filter(Boolean).join(", "));
  byId("chain-outcome").dataset.tone = toneOf(story.state);
  byId("stop").hidden = story.status !== "open";
  byId("continue").hidden = !story.can_continue || story.status === "open";
  byId("retry").hidden = !story.can_retry;
  const sequel = story.retried_as ?? story.continued_as;
  Object.assign(byId("sequel"), { hidden: !sequel, href: `#chain=${sequel ?? ""}` });
  setText(byId("sequel"), sequel ? `${story.retried_as ? "Retried" : "Continued"} as ${sequel.slice(0, 8)}` : "");
  reconcile(byId("questions"), story.questions, { key: ({ id }) => id, create: createQuestion, update() {} });
  showAwaited(status);
  if (hadFocus && !footer.querySelector(":focus")?.checkVisibility()) byId("chain-title").focus();
}

function ending({ state, reason, turns, duration }) {
  if (duration === null) return turns ? `${state}, ${counted(turns, "turn")} so far` : state;
  const cause = !reason ? "" : state === "stopped" && reason !== "cancelled" ? ` by ${reason}` : ` (${reason})`;
  return `${state}${cause} after ${counted(turns, "turn")}, ${span(duration)}`;
}

/** Takes the mesh's status, which has the time and says who is down. */
export function showAwaited(latest) {
  status = latest;
  reconcile(byId("awaited"), story?.open ?? [], {
    key: ({ id }) => id,
    create: () => element("li", "", "Waiting for ", element("b", "", element("bdi")), element("span"), element("span", "since")),
    update({ children: [who, why, since] }, work) {
      setText(who.firstChild, work.status === "waiting" ? askerOf(story) : work.agent);
      setText(why, `, ${causeOf(work)}, `);
      const waited = status ? ` (${span(Math.max(1, status.time - work.since), 0)})` : "";
      setText(since, `since ${clock(work.since)}${waited}`);
    },
  });
}

function causeOf({ id, agent, status: state }) {
  if (state === "waiting") return `to answer ${agent}`;
  const connector = status?.connectors.find(({ role, name }) => role === "agent" && name === agent);
  if (connector?.state === "down") return `which is down (${connector.problem})`;
  if (story.branches.some((branch) => branch.id === id && branch.status === "postponed")) return "which will try later";
  return state === "queued" ? "which has not begun" : "at work";
}

function createQuestion({ id, agent, text, options }) {
  const asker = askerOf(story);
  const words = element("p", "asked", text);
  words.dir = "auto";
  const form = element("form", "question", element("p", "", element("b", "", agent), " asks ", element("bdi", "", asker)), words);
  if (story.via || story.withheld) {
    const where = story.via
      ? ["Only ", element("bdi", "", asker), ` can answer, in the channel ${story.via}.`]
      : ["A question that is not shown can't be answered here."];
    const choices = options.flatMap((option) => [" · ", element("bdi", "", option)]).slice(1);
    form.append(element("p", "", ...choices), element("p", "where", ...where));
    return form;
  }
  const answer = (text) => act("answer", { question: id, text });
  const choices = options.map((option) => onPress(element("button", "", option), () => answer(option)));
  for (const choice of choices) Object.assign(choice, { type: "button", dir: "auto" });
  const field = Object.assign(element("input"), { required: true, dir: "auto", placeholder: "Your answer", ariaLabel: "Your answer" });
  const send = onPress(element("button", "primary", "Answer"), () => form.reportValidity() && answer(field.value));
  form.append(element("div", "choices", ...choices), element("div", "", field, send));
  form.addEventListener("submit", (event) => event.preventDefault());
  return form;
}

async function act(action, body) {
  const id = wanted;
  setText(byId("refusal"), "");
  try {
    const { chain } = await post(`chains/${encodeURIComponent(story.chain)}/${action}`, body);
    if (chain && id === wanted) {
      location.hash = `chain=${chain}`;
      byId("chain-title").focus();
    }
  } catch (error) {
    if (id === wanted) setText(byId("refusal"), explain(error));
  }
  refreshChain({ isUrgent: true });
}

for (const action of ["stop", "continue", "retry"]) onPress(byId(action), () => act(action));
