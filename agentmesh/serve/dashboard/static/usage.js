// What has been spent today, by agent and by person.

import { explain, getJson, isFinal, refresher } from "./connection.js";
import { byId, element, reconcile, setText } from "./dom.js";
import { cost, counted, tokens } from "./words.js";

async function load() {
  try {
    show(await getJson("usage"));
  } catch (error) {
    setText(byId("usage-note"), explain(error));
    if (!isFinal(error)) throw error;
  }
}

// A report costs the node more than a chain does, so it may take only a small share of its time.
export const refreshUsage = refresher(load, { leastMs: 1000, rest: 10 });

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
