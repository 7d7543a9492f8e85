// The table of agents and channels.

import { byId, element, reconcile, roving, setText } from "./dom.js";
import { toneOf } from "./words.js";

const MOST_IN_SIGHT = 8;

const refreshConnectors = roving(byId("connectors"), "button");

export function showConnectors(connectors, chosen, choose) {
  // A backlog comes and goes, so it moves a row up only where the row might be out of sight.
  const isLong = connectors.length > MOST_IN_SIGHT;
  const urgency = ({ state, waiting }) => (state === "down" ? 2 : isLong && waiting ? 1 : 0);
  const urgentFirst = [...connectors].sort((a, b) => urgency(b) - urgency(a));
  reconcile(byId("connectors"), urgentFirst, {
    key: ({ role, name }) => `${role} ${name}`,
    create({ role, name }) {
      const label = element(role === "agent" ? "button" : "span", "", name, " ", element("small"));
      if (role === "agent") label.addEventListener("click", () => choose(name));
      const cells = ["name", "state", "number", "number", "problem"].map((name) => element("p", name));
      const row = element("div", "row", ...cells);
      cells[0].append(label);
      for (const cell of cells) cell.setAttribute("role", "cell");
      row.setAttribute("role", "row");
      return row;
    },
    update(row, connector) {
      const [name, state, running, waiting, problem] = row.children;
      name.querySelector("button")?.setAttribute("aria-pressed", connector.name === chosen);
      setText(name.querySelector("small"), connector.role === "agent" ? connector.type : `${connector.type} channel`);
      name.title = name.textContent;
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
