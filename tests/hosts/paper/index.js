// One of OpenClaw's own chat channels, for tests: what it sends is a line in a file.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { appendFileSync } from "node:fs";

const plugin = {
  id: "paper",
  meta: { id: "paper", label: "paper", selectionLabel: "paper", docsPath: "/plugins", blurb: "A file." },
  capabilities: { chatTypes: ["direct"] },
  config: { listAccountIds: () => ["default"], resolveAccount: (config) => config.channels.paper },
  messaging: { targetResolver: { looksLikeId: () => true } },
  gateway: { startAccount: ({ abortSignal }) => once(abortSignal, "abort") },
  outbound: {
    deliveryMode: "direct",
    async sendText({ cfg, to, text }) {
      appendFileSync(cfg.channels.paper.file, `${JSON.stringify({ to, text })}\n`);
      return { channel: "paper", messageId: randomUUID() };
    },
  },
};

export default { id: "paper", name: "paper", register: (api) => api.registerChannel({ plugin }) };
