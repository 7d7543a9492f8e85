// The table of agents and channels, and the list of recent chains.

import { byId, element, reconcile, roving, setText } from "./dom.js";
import { usageOf } from "./model.js";
import { clock, cost, counted, span, toneOf } from "./words.js";

const MOST_IN_SIGHT = 8;

const refreshConnectors = roving(byId("connectors"), "button");
const refreshChains = roving(byId("chains"), "a");

export function showConnectors(connectors, chosen, choose) {
  // A backlog comes and goes, so it moves a row up only where the row might be out of sight.
  const isLong = connectors.length > MOST_IN_SIGHT;
  const urgency = ({ state, waiting }) => (state === "down" ? 2 : isLong && waiting ? 1 : 0);
  const urgentFirst = [...connectors].sort((a, b) => urgency(b) - urgency(a));
  reconcile(byId("connectors"), urgentFirst, {
    key: ({ role, name }) => `${role} ${name}`,
    create({ role, name }) {
      const label = element(role === "agent" ? "button" : "span", "", name);
      label.title = name;
      if (role === "agent") label.addEventListener("click", () => choose(name));
      const cells = ["name", "type", "state", "number", "number", "problem"].map((name) => element("p", name));
      const row = element("div", "row", ...cells);
      cells[0].append(label);
      for (const cell of cells) cell.setAttribute("role", "cell");
      row.setAttribute("role", "row");
      return row;
    },
    update(row, connector) {
      const [name, type, state, running, waiting, problem] = row.children;
      name.querySelector("button")?.setAttribute("aria-pressed", connector.name === chosen);
      setText(type, connector.role === "agent" ? connector.type : `${connector.type} channel`);
      type.title = type.textContent;
      setText(state, connector.state);
      state.dataset.tone = toneOf(connector.state);
      setText(problem, connector.problem);
      for (const [cell, number] of [[running, connector.running], [waiting, connector.waiting]]) {
        setText(cell, number);
        cell.classList.toggle("zero", !number);
      }
    },
  });
  refreshConnectors();
}

export function showChains(chains, openId, now) {
  reconcile(byId("chains"), chains, {
    key: (chain) => chain.id,
    create(chain) {
      const cells = ["when", "state", "route", "text", "turns", "cost", "took"].map((name) => element("span", name));
      cells[2].append(element("bdi"), " → ", element("bdi"));
      const link = element("a", "", ...cells);
      link.href = `#chain=${encodeURIComponent(chain.id)}`;
      return element("li", "", link);
    },
    update({ firstChild: link }, chain) {
      const [when, state, route, text, turns, price, took] = link.children;
      link.setAttribute("aria-current", chain.id === openId);
      setText(when, clock(chain.began));
      setText(state, chain.status === "stopped" ? chain.reason : chain.status);
      state.dataset.tone = toneOf(chain.status);
      state.title = [chain.status, chain.reason].filter(Boolean).join(": ");
      setText(route.firstChild, chain.first?.sender ?? "…");
      setText(route.lastChild, chain.first ? chain.first.recipient || "origin" : ([...chain.agents][0] ?? "…"));
      setText(text, chain.first?.text ?? "");
      setText(turns, counted(chain.turns ?? chain.started.size, "turn"));
      setText(price, cost(usageOf(chain)));
      setText(took, span(chain.duration ?? now - chain.began));
    },
  });
  refreshChains();
}
