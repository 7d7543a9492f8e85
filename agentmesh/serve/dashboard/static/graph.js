// The agents on a ring, with an arrow for each way that messages went and a dot for each that goes now.
// A ring gives every agent a place that traffic never changes.

import { byId, reconcile, setText, shape } from "./dom.js";
import { ASKER } from "./model.js";

const RECENT_SECONDS = 60;
const MOST_WITH_STACKED_LABELS = 7;
const MOST_WITH_LEVEL_LABELS = 14;
const ROOM_FOR_A_SPOKE = 14;
const ROOM_FOR_A_LABEL = 84;
const MOST_BOLD_EDGES = 30;
const MOST_DOTS = 60;
const FLIGHT_MS = 450;
const LONGEST_DELAY_MS = 4000;

const box = byId("graph");
const [edgeLayer, dotLayer, nodeLayer] = [shape("g"), shape("g"), shape("g")];
const picture = shape("svg", { role: "img" }, edgeLayer, dotLayer, nodeLayer);
box.append(picture);

const stillness = matchMedia("(prefers-reduced-motion: reduce)");
const flights = new Set();
let places = new Map();

export function showGraph({ status, edges, askers }, chosen, choose) {
  const agents = status.connectors.filter((connector) => connector.role === "agent");
  const nodes = [{ name: ASKER, state: "asker" }, ...agents];
  places = arrange(nodes.map((node) => node.name));

  const asker = [...askers].at(-1) ?? "nobody";
  const drawn = [...edges.values()].filter(({ from, to }) => from !== to && places.has(from) && places.has(to));
  const isNear = (edge) => chosen === null || edge.from === chosen || edge.to === chosen;
  const near = new Set([chosen, ...drawn.filter(isNear).flatMap((edge) => [edge.from, edge.to])]);
  const ways = drawn.slice(-20).map(({ from, to }) => `${from || asker} to ${to || asker}`);
  picture.setAttribute("aria-label", `The latest messages went from: ${ways.join(", ") || "nobody"}.`);

  edgeLayer.classList.toggle("crowded", drawn.filter(isNear).length > MOST_BOLD_EDGES);
  reconcile(edgeLayer, drawn, {
    key: (edge) => edge.key,
    create: () => shape("g", { class: "edge" }, shape("path"), shape("path", { class: "head", d: "M0 0l-7 3v-6z" })),
    update(group, edge) {
      const [start, bend, end] = curve(edge);
      const angle = (Math.atan2(end.y - bend.y, end.x - bend.x) * 180) / Math.PI;
      group.firstChild.setAttribute("d", `M${start.x} ${start.y}Q${bend.x} ${bend.y} ${end.x} ${end.y}`);
      group.lastChild.setAttribute("transform", `translate(${end.x} ${end.y}) rotate(${angle})`);
      group.classList.toggle("now", status.time - edge.time < RECENT_SECONDS);
      group.classList.toggle("cut", edge.dropped);
      group.classList.toggle("aside", !isNear(edge));
    },
  });

  reconcile(nodeLayer, nodes, {
    key: (node) => node.name,
    create({ name }) {
      const parts = [shape("circle"), shape("text", { class: "load" }), shape("text"), shape("title")];
      const group = shape("g", { class: "node" }, ...parts);
      if (name !== ASKER) group.addEventListener("click", () => choose(name));
      return group;
    },
    update(group, node) {
      const [circle, load, label, title] = group.children;
      const place = places.get(node.name);
      const unfinished = node.running + node.waiting;
      group.setAttribute("transform", `translate(${place.x} ${place.y})`);
      group.dataset.state = node.state === "up" && node.running ? "running" : node.state;
      group.classList.toggle("chosen", node.name === chosen);
      group.classList.toggle("aside", chosen !== null && !near.has(node.name));
      circle.setAttribute("r", place.radius);
      setText(load, place.isSpoke || !unfinished ? "" : unfinished > 99 ? "99+" : unfinished);
      setText(title, describe(node, askers));
      // The mark keeps the count to the right of a right-to-left name.
      setLabel(label, node.name || (askers.size > 1 ? `${asker}\u200e +${askers.size - 1}` : asker), place);
    },
  });
}

/** Sends a dot along the edge, once the message that caused this one has arrived. */
export function fly(edge, { id, parent }) {
  if (stillness.matches || flights.size >= MOST_DOTS) return;
  const now = performance.now();
  const cause = [...flights].find((flight) => flight.id === parent);
  const leaves = Math.min(cause ? cause.leaves + FLIGHT_MS : now, now + LONGEST_DELAY_MS);
  const dot = shape("circle", { class: edge.dropped ? "dot cut" : "dot", r: 0 });
  dotLayer.append(dot);
  if (flights.add({ id, edge, dot, leaves }).size === 1) requestAnimationFrame(moveDots);
}

function moveDots(now) {
  for (const flight of flights) {
    const { edge, dot } = flight;
    const progress = (now - flight.leaves) / FLIGHT_MS;
    if (progress >= 1 || edge.from === edge.to || !places.has(edge.from) || !places.has(edge.to)) {
      dot.remove();
      flights.delete(flight);
    } else if (progress >= 0) {
      const [start, bend, end] = curve(edge);
      const part = edge.dropped ? Math.min(progress, 0.5) : progress;
      const { x, y } = between(between(start, bend, part), between(bend, end, part), part);
      dot.setAttribute("transform", `translate(${x} ${y})`);
      dot.setAttribute("r", 4);
    }
  }
  if (flights.size) requestAnimationFrame(moveDots);
}

/** A few agents get an ellipse with level labels. Many get a circle, with labels as its spokes. */
function arrange(names) {
  const isSpoke = names.length > MOST_WITH_LEVEL_LABELS;
  const least = isSpoke ? 2 * ((names.length * ROOM_FOR_A_SPOKE) / (2 * Math.PI) + ROOM_FOR_A_LABEL) : 0;
  box.style.setProperty("--least", `${Math.ceil(least)}px`);
  const [width, height] = [box.clientWidth, box.clientHeight].map((size) => Math.max(size, least));
  picture.setAttribute("viewBox", `${-width / 2} ${-height / 2} ${width} ${height}`);
  const down = isSpoke ? Math.min(width, height) / 2 - ROOM_FOR_A_LABEL : height / 2 - 42;
  // In a narrow panel, a few labels fit above and below their agents, which leaves the ring more width.
  const isStacked = names.length <= MOST_WITH_STACKED_LABELS;
  const across = isSpoke ? down : Math.min(width / 2 - (isStacked ? 50 : ROOM_FOR_A_LABEL + 8), 1.6 * down);
  return new Map(
    names.map((name, index) => {
      const angle = Math.PI + (2 * Math.PI * index) / names.length;
      const [x, y] = [across * Math.cos(angle), down * Math.sin(angle)];
      const isAboveOrBelow = isStacked || (!isSpoke && Math.abs(Math.cos(angle)) < 0.2);
      const room = isSpoke ? ROOM_FOR_A_LABEL - 12 : isStacked ? ROOM_FOR_A_LABEL + 6 : width / 2 - Math.abs(x) - 22;
      return [name, { x, y, angle, isSpoke, isAboveOrBelow, room, radius: isSpoke ? 4.5 : 12 }];
    }),
  );
}

function setLabel(label, name, { angle, isSpoke, isAboveOrBelow, radius, room }) {
  const [right, down, gap] = [Math.cos(angle), Math.sin(angle), radius + 6];
  const side = right < 0 ? -1 : 1;
  const turn = isSpoke ? (angle * 180) / Math.PI + (side < 0 ? 180 : 0) : 0;
  const shift = isAboveOrBelow ? `0 ${(down < -0.01 ? -1 : 1) * (gap + 7)}` : `${side * gap} 0`;
  label.setAttribute("transform", `rotate(${turn}) translate(${shift})`);
  label.setAttribute("text-anchor", isAboveOrBelow ? "middle" : side < 0 ? "end" : "start");
  label.classList.toggle("spoke", isSpoke);
  if (label.dataset.room === `${room} ${isSpoke} ${name}`) return;
  // Measuring makes the browser lay the page out, so it is done only when something changes.
  label.dataset.room = `${room} ${isSpoke} ${name}`;
  setText(label, name);
  // Names of one family differ at their ends.
  const letters = [...name];
  for (let kept = letters.length - 2; kept > 3 && label.getComputedTextLength() > room; kept--) {
    setText(label, [...letters.slice(0, Math.ceil(kept / 2)), "…", ...letters.slice(-Math.floor(kept / 2))].join(""));
  }
}

/** Bends to its right, so that the way back has a line of its own; and inwards, clear of the spokes. */
function curve({ from, to }) {
  const [a, b] = [places.get(from), places.get(to)];
  const middle = between(a, b, 0.5);
  const length = distance(a, b);
  const inwards = a.isSpoke ? Math.min(0.5, 0.15 + length / 400) : 0;
  const bend = {
    x: middle.x * (1 - inwards) - (b.y - a.y) * 0.1,
    y: middle.y * (1 - inwards) + (b.x - a.x) * 0.1,
  };
  const rim = (place) => between(place, bend, (place.radius + 3) / distance(place, bend));
  return [rim(a), bend, rim(b)];
}

const between = (a, b, part) => ({ x: a.x + (b.x - a.x) * part, y: a.y + (b.y - a.y) * part });
const distance = (a, b) => Math.hypot(b.x - a.x, b.y - a.y) || 1;

function describe({ name, state, running, waiting }, askers) {
  if (name === ASKER) return `Who has asked lately: ${[...askers].reverse().join(", ") || "nobody"}`;
  return `${name}: ${state}, ${running} running, ${waiting} waiting`;
}
