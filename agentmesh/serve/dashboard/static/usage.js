// What has been spent today, by agent and by person.

import { explain, get } from "./connection.js";
import { byId, element, reconcile, setText } from "./dom.js";
import { cost, counted, tokens } from "./words.js";

const LEAST_PAUSE_MS = 1000;
const PATIENCE_MS = 60_000;
// A report costs the node more than a chain does, so it may take only a small share of its time.
const PAUSE_IN_REQUESTS = 10;

let isStale = false;
let isLoading = false;

/** However many events ask for it, one request runs at a time. */
export async function refreshUsage() {
  isStale = true;
  if (isLoading) return;
  isLoading = true;
  while (isStale) {
    isStale = false;
    const began = performance.now();
    try {
      show(await (await get("usage", AbortSignal.timeout(PATIENCE_MS))).json());
    } catch (error) {
      setText(byId("usage-note"), `These figures may be old. ${explain(error)}`);
    }
    const pause = Math.min(PAUSE_IN_REQUESTS * (performance.now() - began), PATIENCE_MS);
    await new Promise((resolve) => setTimeout(resolve, Math.max(LEAST_PAUSE_MS, pause)));
  }
  isLoading = false;
}

function show({ total, agents, peers, truncated }) {
  const unknown = total.unknown_turns && `${counted(total.unknown_turns, "turn")} of unknown cost`;
  byId("usage").hidden = !agents.length;
  setText(byId("usage-total"), [total.cost !== null && cost(total), unknown].filter(Boolean).join(" · "));
  setText(byId("usage-note"), truncated ? "These are the dearest. `agentmesh usage` lists all." : "");
  showRows(byId("usage-agents"), agents);
  showRows(byId("usage-peers"), peers);
}

function showRows(group, rows) {
  reconcile(group, rows, {
    key: (row) => row.key,
    create({ key }) {
      const cells = [element("p", "", element("bdi", "", key)), element("p", "number"), element("p", "number")];
      const row = element("div", "row", ...cells);
      cells[0].title = key;
      for (const cell of cells) cell.setAttribute("role", "cell");
      row.setAttribute("role", "row");
      return row;
    },
    update({ children: [, count, price] }, usage) {
      for (const [cell, text] of [[count, tokens(usage)], [price, cost(usage)]]) {
        setText(cell, text);
        cell.classList.toggle("zero", text === "unknown");
      }
    },
  });
}
