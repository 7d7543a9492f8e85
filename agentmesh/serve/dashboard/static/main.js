// Joins the feed, the address bar and the controls to the views.

import { follow, setToken } from "./connection.js";
import { byId, setText } from "./dom.js";
import { fly, showGraph } from "./graph.js";
import { showChains, showConnectors } from "./lists.js";
import { Model } from "./model.js";
import { openChain, refreshChain } from "./sequence.js";
import { refreshUsage } from "./usage.js";
import { clock, counted } from "./words.js";

const RENDER_MS = 100;
const STATES = { live: ["Live", "good"], lost: ["Not connected", "bad"], locked: ["No access", "warn"] };

const model = new Model();
const main = document.querySelector("main");
const view = { chain: null, agent: null, onlyProblems: false, paused: null };
let liveSince = Infinity;
let renderTimer = null;

const dayOf = ({ time }) => Math.floor(time / 86400);

function onFrame({ start, status, event }) {
  if (start) {
    liveSince = start;
    model.resume();
    refreshUsage();
    refreshChain();
  } else if (status) {
    if (model.status && dayOf(status) !== dayOf(model.status)) refreshUsage();
    model.setStatus(status);
    setState("live");
  } else if (event) {
    const edges = model.add(event);
    if (event.time >= liveSince && !view.paused) for (const edge of edges) fly(edge, event);
    if (event.chain === view.chain) refreshChain();
    if (["turn_ended", "spent"].includes(event.type)) refreshUsage();
  }
  renderSoon();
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
  main.hidden = state === "locked" || !model.status;
  if (state === "locked" && !wasLocked) byId("token").focus();
}

function renderSoon() {
  renderTimer ??= setTimeout(render, RENDER_MS);
}

function render() {
  clearTimeout(renderTimer);
  renderTimer = null;
  if (main.hidden) return;
  showSummary(model.status);
  showGraph(model, view.agent, chooseAgent);
  showConnectors(model.status.connectors, view.agent, chooseAgent);

  const all = view.paused?.map((chain) => model.chains.get(chain.id) ?? chain) ?? [...model.chains.values()];
  const chains = all
    .filter((chain) => view.agent === null || chain.agents.has(view.agent))
    .filter((chain) => !view.onlyProblems || ["stopped", "failed"].includes(chain.status))
    .sort((a, b) => b.began - a.began);
  showChains(chains, view.chain, model.status.time);
  const why = all.length ? "No recent chain fits." : "No chain has run lately. Each shows here as it begins.";
  setText(byId("no-chains"), chains.length ? "" : why);
  byId("only-problems").setAttribute("aria-pressed", view.onlyProblems);
  byId("pause").setAttribute("aria-pressed", view.paused !== null);
  byId("only-agent").hidden = view.agent === null;
  byId("only-agent").setAttribute("aria-label", `Only chains with ${view.agent}. Show all`);
  setText(byId("only-agent"), view.agent ?? "");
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

function change(changes) {
  Object.assign(view, changes);
  render();
}

function chooseAgent(name) {
  change({ agent: view.agent === name ? null : name });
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
  change({ chain: fields.get("chain") || null });
  openChain(view.chain);
  return hasToken;
}

const connect = follow(onFrame, setState);

addEventListener("hashchange", () => {
  if (readAddress()) connect();
  // In a narrow window the diagram lies below the list.
  if (view.chain) byId("chain").scrollIntoView({ block: "nearest" });
});
addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  if (view.chain) location.hash = "";
  else change({ agent: null });
});
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  event.target.reset();
  connect();
});
byId("only-agent").addEventListener("click", () => change({ agent: null }));
byId("only-problems").addEventListener("click", () => change({ onlyProblems: !view.onlyProblems }));
byId("pause").addEventListener("click", () => change({ paused: view.paused ? null : [...model.chains.values()] }));
new ResizeObserver(renderSoon).observe(byId("graph"));

readAddress();
connect();
