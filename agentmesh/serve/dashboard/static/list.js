// The list of chains. It is read from the mesh's history; events only say how far back to read again.

import { explain, getJson, isFinal, refresher } from "./connection.js";
import { byId, element, reconcile, roving, setText } from "./dom.js";
import { askerOf, clock, cost, counted, moment, toneOf } from "./words.js";

const ENOUGH_ROWS = 20;
const MOST_ROWS = 500;
// A page of a search may be empty, since each reads a bounded stretch.
const PAGES_AT_ONCE = 10;
const CLOCK_SLACK_SECONDS = 2;
const STORING_MS = 2000;
const TYPING_MS = 250;

const [list, form] = [byId("chains"), byId("filters")];
const scroller = list.parentElement;
const refreshStops = roving(list, "a");

/** One search. `changedSince` is the time from which its rows may be out of date. */
let found = newSearch();
let openId = null;
let isPaused = false;
let typing;

function newSearch() {
  const filters = [...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);
  return { filters, rows: null, cursor: null, changedSince: Infinity, isBehind: false, wantsOlder: false, problem: "" };
}

const refresh = refresher(async () => {
  const search = found;
  try {
    if (!search.rows || search.wantsOlder) await readOlder(search);
    if (search.changedSince < Infinity && !isPaused && !search.isBehind) await readChanges(search);
    search.problem = "";
  } catch (error) {
    search.problem = explain(error);
    if (!isFinal(error)) throw error;
    search.wantsOlder = false;
  } finally {
    show();
  }
});

export function refreshList(options) {
  if (found.rows) changed(0);
  return refresh(options);
}

export function noteForList({ chain, time, type, kind, duration }) {
  if (!chain) return;
  // A request's event can come before it is stored, and no other follows while it is queued.
  if (type === "message" && kind === "request") setTimeout(noteForList, STORING_MS, { chain, time });
  const row = found.rows?.find((row) => row.chain === chain);
  changed(row?.time ?? time - (type === "chain_ended" ? duration : 0));
  if (!isPaused && !found.isBehind) refresh();
}

function changed(time) {
  found.changedSince = Math.min(found.changedSince, time - CLOCK_SLACK_SECONDS);
}

async function readPage(search, fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  const page = await getJson(`chains?${new URLSearchParams([...search.filters, ...given])}`);
  setText(byId("withheld"), page.withheld);
  form.elements.text.placeholder = page.withheld ? "Paste an id" : "Search words, or paste an id";
  return page;
}

async function readOlder(search) {
  let added = 0;
  for (let pages = 0; pages < PAGES_AT_ONCE && added < ENOUGH_ROWS && search === found; pages++) {
    const { rows, cursor } = await readPage(search, { cursor: search.cursor });
    Object.assign(search, { rows: unique([...(search.rows ?? []), ...rows]), cursor, wantsOlder: true });
    added += rows.length;
    show();
    if (!cursor) break;
  }
  search.wantsOlder = false;
}

async function readChanges(search) {
  const { changedSince, rows: old } = search;
  // What is older than the last row will be read when it is asked for.
  const since = Math.max(changedSince, (search.cursor && old.at(-1)?.time - 0.001) || 0);
  const rows = [];
  let cursor = null;
  search.changedSince = Infinity;
  try {
    for (let pages = isReading() ? PAGES_AT_ONCE : 2; pages > 0 && search === found; pages--) {
      const page = await readPage(search, { since, cursor });
      rows.push(...page.rows);
      if (!(cursor = page.cursor)) break;
    }
  } catch (error) {
    search.changedSince = Math.min(search.changedSince, changedSince);
    throw error;
  }
  const all = unique([...rows, ...old.filter((row) => row.time < since)]).sort((a, b) => b.time - a.time);
  if (isPaused) search.changedSince = Math.min(search.changedSince, changedSince);
  else if (!cursor && all.length <= Math.max(MOST_ROWS, old.length)) search.rows = all;
  else if (isReading()) search.isBehind = true;
  else await startAgain(search);
}

/** Too much has happened to join on. The old rows stay in sight until the new ones are there. */
async function startAgain(search) {
  const { rows, cursor } = await readPage(search, {}).catch((error) => {
    search.changedSince = 0;
    throw error;
  });
  Object.assign(search, { rows, cursor });
  if (cursor && rows.length < ENOUGH_ROWS) await readOlder(search);
}

function unique(rows) {
  const seen = new Set();
  return rows.filter(({ chain }) => !seen.has(chain) && seen.add(chain));
}

const isReading = () => scroller.scrollTop > 0 || list.querySelector(":focus-visible") !== null;

function show() {
  const { rows, cursor, filters, problem, isBehind, wantsOlder } = found;
  const top = scroller.getBoundingClientRect().top;
  const inSight = isReading() ? [...list.children].filter((row) => row.getBoundingClientRect().bottom > top) : [];
  const places = inSight.slice(0, ENOUGH_ROWS).map((row) => [row, row.offsetTop - scroller.scrollTop]);
  reconcile(list, rows ?? [], { key: (row) => row.chain, create: createRow, update: updateRow });
  refreshStops();
  const [anchor, place] = places.find(([row]) => row.isConnected) ?? [];
  if (anchor && anchor.offsetTop - scroller.scrollTop !== place) scroller.scrollTop = anchor.offsetTop - place;

  const isSearching = !rows || wantsOlder;
  const none = filters.length ? "No chain fits." : "No chain has run yet. Each shows here as it begins.";
  const note = isSearching ? "Looking…" : rows.length ? "" : cursor ? "None of the newer chains fits." : none;
  setText(byId("no-chains"), problem || note);
  byId("older").hidden = !cursor;
  byId("newer").hidden = !isBehind;
  byId("clear").hidden = !filters.length;
}

function createRow({ chain }) {
  const cells = ["route", "when", "text", "state", "size"].map((name) => element("span", name));
  cells[0].append(element("bdi"), " → ", element("bdi"));
  cells[2].dir = "auto";
  const link = element("a", "", ...cells, element("code", "id", chain.slice(0, 8)));
  link.href = `#chain=${encodeURIComponent(chain)}`;
  return element("li", "", link);
}

function updateRow({ firstChild: link }, row) {
  const [route, when, text, state, size] = link.children;
  link.setAttribute("aria-current", openId !== null && row.chain.startsWith(openId));
  setText(route.firstChild, askerOf(row));
  setText(route.lastChild, row.agent);
  setText(when, clock(row.time));
  when.title = moment(row.time);
  setText(text, row.match || row.text);
  setText(state, row.status);
  state.dataset.tone = toneOf(row.status);
  const parts = [row.reason ?? (row.turns > 0 && counted(row.turns, "turn")), row.usage.cost !== null && cost(row.usage)];
  setText(size, parts.filter(Boolean).join(" · "));
}

/** In a narrow window the chain covers the list, so the focus goes with it and comes back. */
export function markOpen(id) {
  const last = list.querySelector('[aria-current="true"]');
  openId = id;
  show();
  if (id && getComputedStyle(list).visibility === "hidden") byId("chain-title").focus();
  else if (!id) last?.focus({ preventScroll: true });
}

export const chosenAgent = () => form.elements.agent.value || null;

export function chooseAgent(name) {
  form.elements.agent.value = name;
  search();
}

export function offerAgents(connectors) {
  const names = connectors.filter(({ role }) => role === "agent").map(({ name }) => name);
  reconcile(form.elements.agent, [...new Set(["", ...names, chosenAgent() ?? ""])], {
    key: (name) => name,
    create: (name) => new Option(name || "Any agent", name),
    update() {},
  });
}

function search() {
  clearTimeout(typing);
  found = newSearch();
  scroller.scrollTop = 0;
  show();
  refresh({ isUrgent: true });
}

form.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(search, target.matches("input") ? TYPING_MS : 0);
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  form.reset();
  form.elements.text.focus();
  search();
});
byId("newer").addEventListener("click", search);
byId("older").addEventListener("click", () => {
  found.wantsOlder = true;
  show();
  refresh({ isUrgent: true });
});
byId("pause").addEventListener("click", () => {
  byId("pause").setAttribute("aria-pressed", (isPaused = !isPaused));
  setText(byId("pause"), isPaused ? "Paused" : "Pause");
  refresh({ isUrgent: true });
});
