// How times, counts and outcomes are written.

const TONES = {
  up: "good",
  completed: "good",
  running: "busy",
  queued: "quiet",
  waiting: "warn",
  stopped: "warn",
  dropped: "warn",
  cancelled: "warn",
  postponed: "warn",
  down: "bad",
  failed: "bad",
  cut_off: "bad",
};

export const toneOf = (status) => TONES[status] ?? "quiet";

export const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/** Of a chain's row. An agent or a schedule that began it is the sender, and has no other name. */
export const askerOf = ({ sender, peer, name }) => (sender === peer && name) || sender;

export function bytes(size) {
  const power = Math.min(2, Math.floor(Math.log10(size || 1) / 3));
  return power ? `${(size / 1000 ** power).toFixed(1)} ${power === 1 ? "kB" : "MB"}` : counted(size, "byte");
}

export function span(seconds, decimals = 1) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return seconds >= 1 ? `${seconds.toFixed(decimals)} s` : `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** The time of day, with the date unless that is today. */
export function clock(seconds) {
  const then = new Date(seconds * 1000);
  return (then.toDateString() === new Date().toDateString() ? TIME : DAY).format(then);
}

export const moment = (seconds) => MOMENT.format(seconds * 1000);

const DOLLARS = [2, 4].map((digits) => new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", minimumFractionDigits: digits }));

/** Of a `Usage`. A plus says that some turns' cost is not known. */
export function cost({ cost: amount, unknown_turns: unknown }) {
  if (amount === null) return "unknown";
  const text = amount > 0 && amount < 0.0001 ? "<$0.0001" : DOLLARS[amount < 1 ? 1 : 0].format(amount);
  return unknown ? `${text}+` : text;
}

/** Of a `Usage`: in and out together. */
export function tokens({ input_tokens: input, output_tokens: output }) {
  return input === null && output === null ? "unknown" : (input + output).toLocaleString("en-US");
}
