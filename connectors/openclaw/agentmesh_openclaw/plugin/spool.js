// Late answers on disk, one file each. OpenClaw keeps its own stores for its official plugins.

import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Synchronous, so that a frame is stored before the mesh learns that it has arrived. It never throws. */
export class Spool {
  #folder;
  #warn;
  #lastTime = 0;

  constructor(folder, warn) {
    this.#folder = folder;
    this.#warn = warn;
  }

  /** False if it is there already. A frame that can't be stored is still worth handing over. */
  add(frame) {
    const path = this.#pathOf(frame);
    if (existsSync(path)) return false;
    this.#lastTime = Math.max(Date.now(), this.#lastTime + 1);
    this.#trying(path, () => {
      mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
      writeFileSync(`${path}.new`, JSON.stringify({ time: this.#lastTime, frame }), { mode: 0o600, flush: true });
      renameSync(`${path}.new`, path);
    });
    return true;
  }

  remove(frame) {
    const path = this.#pathOf(frame);
    this.#trying(path, () => rmSync(path, { force: true }));
  }

  /** Oldest first. */
  frames() {
    const names = existsSync(this.#folder) ? this.#trying(this.#folder, () => readdirSync(this.#folder)) : [];
    return (names ?? [])
      .filter((name) => name.endsWith(".json"))
      .map((name) => join(this.#folder, name))
      .map((path) => this.#trying(path, () => JSON.parse(readFileSync(path, "utf8"))))
      .filter((entry) => entry?.frame)
      .sort((one, other) => one.time - other.time)
      .map((entry) => entry.frame);
  }

  #pathOf({ id }) {
    return join(this.#folder, `${createHash("sha256").update(String(id)).digest("hex")}.json`);
  }

  #trying(path, action) {
    try {
      return action();
    } catch (error) {
      // A parser's message would quote the answer.
      this.#warn(`Can't use ${path} (${error.code ?? error.name}), so a late answer may be lost.`);
    }
  }
}
