// How times, counts and outcomes are written.

const TONES = {
  up: "good",
  completed: "good",
  open: "busy",
  running: "busy",
  waiting: "busy",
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

export function span(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * size) return `${Math.round(seconds / size)} ${unit}`;
  }
  return seconds >= 1 ? `${seconds.toFixed(1)} s` : `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** The time of day, or the date unless that is today. */
export function clock(seconds) {
  const then = new Date(seconds * 1000);
  return (then.toDateString() === new Date().toDateString() ? TIME : DAY).format(then);
}
