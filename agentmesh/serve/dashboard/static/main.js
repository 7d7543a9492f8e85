// Joins the feed, the address bar and the controls to the views.

import { showConnectors } from "./agents.js";
import { noteForAttention, refreshAttention } from "./attention.js";
import { noteForChain, openChain, refreshChain, showAwaited } from "./chain.js";
import { follow, setToken } from "./connection.js";
import { byId, setText } from "./dom.js";
import { fly, showGraph } from "./graph.js";
import { chooseAgent, chosenAgent, markOpen, noteForList, offerAgents, refreshList } from "./list.js";
import { Model } from "./model.js";
import { refreshUsage } from "./usage.js";
import { clock, counted } from "./words.js";

const RENDER_MS = 100;
// Some changes leave no event, such as the discarding of what was set aside.
const LOOK_AGAIN_SECONDS = 30;
const STATES = {
  live: ["Live", "good"],
  behind: ["Catching up", "quiet"],
  lost: ["Not connected", "bad"],
  locked: ["No access", "warn"],
};

const model = new Model();
const main = document.querySelector("main");
/** What has come since the feed last began. The page is live once all of it has. */
let arrived = {};
let renderTimer = null;

const crosses = (seconds, a, b) => Math.floor(a.time / seconds) !== Math.floor(b.time / seconds);

function onFrame({ start, current, status, event }) {
  if (start) {
    catchUp();
  } else if (current) {
    arrived.events = true;
  } else if (status) {
    // Views keep what they have drawn, and none may keep a text that is now withheld.
    if (model.status && model.status.log_text !== status.log_text) location.reload();
    if (model.status && crosses(86400, status, model.status)) refreshUsage();
    if (model.status && crosses(LOOK_AGAIN_SECONDS, status, model.status)) refreshAttention();
    model.status = status;
    arrived.status = true;
  } else if (event) {
    const edges = model.add(event);
    if (arrived.events) onNews(event, edges);
  }
  if (!event) showProgress();
  renderSoon();
}

function onNews(event, edges) {
  for (const edge of edges) fly(edge, event);
  for (const note of [noteForList, noteForChain, noteForAttention]) note(event);
  if (["turn_ended", "spent"].includes(event.type)) refreshUsage();
}

/** Any number of events may have been missed, so each view reads what is stored. */
async function catchUp() {
  const mine = (arrived = { status: arrived.status });
  for (const id of ["refusal", "attention-refusal"]) setText(byId(id), "");
  const views = [refreshList, refreshChain, refreshAttention, refreshUsage];
  await Promise.all(views.map((refresh) => refresh({ isUrgent: true })));
  mine.views = true;
  if (mine === arrived) showProgress();
}

function showProgress() {
  const isLive = arrived.status && arrived.events && arrived.views;
  if (arrived.status || !model.status) setState(isLive ? "live" : "behind");
  if (isLive && document.body.dataset.state === "live") render();
}

function onLoss(state, cause) {
  arrived = {};
  setState(state, cause);
}

function setState(state, cause = "") {
  const wasLocked = document.body.dataset.state === "locked";
  const asOf = model.status ? ` This is how it stood at ${clock(model.status.time)}.` : "";
  document.body.dataset.state = state;
  setText(byId("state"), STATES[state][0]);
  byId("state").dataset.tone = STATES[state][1];
  setText(byId("trouble"), state === "lost" ? `${cause}${asOf} The page keeps trying.` : "");
  setText(byId("sign-in-why"), state === "locked" ? cause : "");
  byId("sign-in").hidden = state !== "locked";
  main.hidden = state === "locked" || (state === "lost" && !model.status);
  if (state === "locked" && !wasLocked) byId("token").focus();
}

function renderSoon() {
  renderTimer ??= setTimeout(render, RENDER_MS);
}

function render() {
  clearTimeout(renderTimer);
  renderTimer = null;
  if (main.hidden || !model.status) return;
  showSummary(model.status);
  offerAgents(model.status.connectors);
  showGraph(model, chosenAgent(), toggleAgent);
  showConnectors(model.status.connectors, chosenAgent(), toggleAgent);
  showAwaited(model.status);
}

function showSummary({ name, nodes, connectors }) {
  const total = (field) => connectors.reduce((sum, connector) => sum + connector[field], 0);
  const down = connectors.filter((connector) => connector.state === "down").length;
  const parts = [
    counted(nodes.length, "node"),
    counted(connectors.filter((connector) => connector.role === "agent").length, "agent"),
    down && `${down} down`,
    `${total("running")} running`,
    `${total("waiting")} waiting`,
  ];
  document.title = `${down ? `${down} down · ` : ""}${name} · agentmesh`;
  setText(byId("mesh-name"), name);
  setText(byId("summary"), parts.filter(Boolean).join(" · "));
  byId("summary").title = nodes.map((node) => `${node.host}, process ${node.pid}`).join("\n");
}

function toggleAgent(name) {
  chooseAgent(chosenAgent() === name ? "" : name);
  showTab("chains");
  render();
}

/** Only a narrow window has tabs. */
function showTab(name) {
  document.body.dataset.tab = name;
  for (const tab of byId("tabs").children) tab.setAttribute("aria-pressed", tab.value === name);
}

/** Returns whether the address held a token. */
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const hasToken = fields.has("token");
  if (hasToken) {
    setToken(location.hash);
    fields.delete("token");
    history.replaceState(null, "", location.pathname + (String(fields) && `#${fields}`));
  }
  const chain = fields.get("chain")?.replace(/[[\]\s]/g, "").toLowerCase() || null;
  document.body.classList.toggle("reading", chain !== null);
  if (chain) showTab("chains");
  openChain(chain);
  markOpen(chain);
  return hasToken;
}

const connect = follow(onFrame, onLoss);

addEventListener("hashchange", () => readAddress() && connect());
addEventListener("keydown", ({ key, target }) => {
  if (key !== "Escape" || target.matches("input, select, textarea")) return;
  if (document.body.classList.contains("reading")) location.hash = "";
  else toggleAgent("");
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  event.target.reset();
  connect();
});
// The link may be to the chain that is open already.
byId("attention").addEventListener("click", ({ target }) => target.closest("a") && showTab("chains"));
for (const tab of byId("tabs").children) tab.addEventListener("click", () => showTab(tab.value));
for (const type of ["input", "reset"]) byId("filters").addEventListener(type, renderSoon);
new ResizeObserver(renderSoon).observe(byId("graph"));

readAddress();
connect();
