// What the page remembers of the feed. It is bounded, and an event that comes twice changes nothing.

const MOST_EDGES = 400;
const MOST_ASKERS = 99;

/** Stands for whoever began a chain. No agent has this name. */
export const ASKER = "";

/** Who sent a message. A peer may bear an agent's name, so the kind decides. A result may join several. */
export function sendersOf({ kind, sender, reason }) {
  if (reason === "not_handed_over" && !kind) return [sender];
  return ["request", "notice", ""].includes(kind) ? [ASKER] : sender.split(", ");
}

export class Model {
  status = null;
  edges = new Map();
  /** Who sent the recent requests, the latest last. */
  askers = new Set();

  /** Returns the edges that the event's message went along. */
  add(event) {
    const isMessage =
      event.type === "message" || (event.type === "dropped" && event.kind && event.reason !== "duplicate");
    if (!event.chain || !isMessage || event.kind === "notice") return [];
    if (event.kind === "request") {
      this.askers.delete(event.sender);
      if (this.askers.add(event.sender).size > MOST_ASKERS) this.askers.delete(this.askers.keys().next().value);
    }
    return sendersOf(event).map((sender) => this.#use(sender, event));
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
