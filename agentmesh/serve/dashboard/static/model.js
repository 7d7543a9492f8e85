// What the page remembers of the feed. It is bounded, and an event that comes twice changes nothing.

const MOST_CHAINS = 200;
const MOST_EDGES = 400;

/** Stands for whoever began a chain. No agent has this name. */
export const ORIGIN = "";

/** Who sent a message. A peer may bear an agent's name, so the kind decides. A result may join several. */
export function sendersOf({ kind, sender }) {
  return ["request", "notice", ""].includes(kind) ? [ORIGIN] : sender.split(", ");
}

export class Model {
  status = null;
  chains = new Map();
  edges = new Map();
  #running = new Set();

  /** Events may have been missed. The chains that are still open will show again. */
  resume() {
    for (const chain of this.chains.values()) if (chain.status === "open") this.chains.delete(chain.id);
  }

  setStatus(status) {
    const turns = status.nodes.flatMap((node) => node.turns);
    this.status = status;
    this.#running = new Set(turns.map((turn) => turn.chain));
    // A long turn may have begun before the oldest event that we were sent.
    for (const turn of turns) {
      const chain = this.chains.get(turn.chain) ?? this.#begin(turn.chain, turn.began);
      chain.agents.add(turn.agent);
      if (chain.status === "open") chain.started.add(turn.id);
    }
  }

  /** Returns the edges that the event's message went along. */
  add(event) {
    const isMessage =
      event.type === "message" || (event.type === "dropped" && event.kind && event.reason !== "duplicate");
    if (!event.chain) return [];
    let chain = this.chains.get(event.chain);
    if (!chain && (isMessage || event.type === "turn_started" || event.type === "chain_ended")) {
      chain = this.#begin(event.chain, event.time);
    }
    if (chain) advance(chain, event, isMessage);
    if (!isMessage || event.kind === "notice") return [];
    return sendersOf(event).map((sender) => this.#use(sender, event));
  }

  #begin(id, began) {
    if (this.chains.size >= MOST_CHAINS) {
      const all = [...this.chains.values()].sort((a, b) => a.began - b.began);
      this.chains.delete((all.find((chain) => !this.#running.has(chain.id)) ?? all[0]).id);
    }
    const chain = { id, began, status: "open", first: null, agents: new Set(), started: new Set(), spent: new Map() };
    this.chains.set(id, chain);
    return chain;
  }

  #use(from, { recipient: to, time, type }) {
    const key = JSON.stringify([from, to]);
    const edge = { key, from, to, time, dropped: type === "dropped" };
    if (this.edges.get(key)?.time > time) return edge;
    this.edges.delete(key);
    this.edges.set(key, edge);
    if (this.edges.size > MOST_EDGES) this.edges.delete(this.edges.keys().next().value);
    return edge;
  }
}

/** A chain's cost as in a `Usage`. It is summed in whole billionths of a dollar. */
export function usageOf({ spent, turns, started }) {
  const parts = [...spent.values()].flat().filter(({ nanos }) => nanos !== null);
  const sum = (field) => parts.reduce((total, part) => total + part[field], 0);
  return {
    cost: parts.length ? sum("nanos") / 1e9 : null,
    unknown_turns: Math.max(0, (turns ?? started.size) - sum("priced_turns")),
  };
}

function advance(chain, event, isMessage) {
  const spent = Object.values(event.spent ?? {});
  if (spent.length) chain.spent.set(`${event.id} ${event.time}`, spent);
  if (event.type === "chain_ended") {
    const { status, reason, duration, count } = event;
    Object.assign(chain, { status, reason, duration, turns: count, began: event.time - duration });
    chain.started.clear();
  } else if (chain.status === "open") {
    chain.began = Math.min(chain.began, event.time);
    if (event.type === "turn_started") chain.started.add(event.id);
  }
  if (isMessage || event.type === "turn_started") {
    if (!chain.first || (event.kind === "request" && chain.first.kind !== "request")) chain.first = event;
    for (const name of [...sendersOf(event), event.recipient]) chain.agents.add(name);
  }
}
