// What waits for a person, over all chains: open questions, and messages that were set aside.

import { explain, getJson, isFinal, post, refresher } from "./connection.js";
import { byId, element, onPress, reconcile, setText } from "./dom.js";
import { clock } from "./words.js";

let asking = new Set();

export const refreshAttention = refresher(async () => {
  try {
    show(await getJson("attention"));
  } catch (error) {
    if (!isFinal(error)) throw error;
  }
});

export function noteForAttention({ type, kind, chain }) {
  if (kind === "notice" || type === "dropped" || asking.has(chain)) refreshAttention();
}

function show({ questions, set_aside: setAside, truncated }) {
  const count = questions.length + setAside.length;
  asking = new Set(questions.map(({ chain }) => chain));
  byId("attention").hidden = !count;
  setText(byId("badge"), count ? `${count}${truncated ? "+" : ""}` : "");
  const more = "There are more. Filter the chains by Waiting, or run `agentmesh failed`.";
  setText(byId("attention-note"), truncated ? more : "");
  reconcile(byId("open-questions"), questions, {
    key: ({ chain, id }) => `${chain} ${id}`,
    create: ({ chain, agent, to, text }) => element("li", "", item(chain, [agent, " asks ", element("bdi", "", to)], text)),
    update() {},
  });
  reconcile(byId("set-aside"), setAside, {
    key: ({ id }) => id,
    create({ id, chain, recipient, time, reason, detail, text }) {
      const words = item(chain, [`Set aside for ${recipient}: ${reason}`], [clock(time), text].filter(Boolean).join(" · "));
      words.title = detail;
      return element("li", "", words, onPress(element("button", "", "Retry"), () => retry(id)));
    },
    update() {},
  });
}

function item(chain, title, text) {
  const made = element(chain ? "a" : "div", "", element("b", "", ...title), element("bdi", "text", text));
  if (chain) made.href = `#chain=${encodeURIComponent(chain)}`;
  return made;
}

async function retry(id) {
  setText(byId("attention-refusal"), "");
  try {
    const { chain } = await post(`failed/${encodeURIComponent(id)}/retry`);
    if (chain) location.hash = `chain=${chain}`;
  } catch (error) {
    setText(byId("attention-refusal"), explain(error));
  }
  await refreshAttention({ isUrgent: true });
}
