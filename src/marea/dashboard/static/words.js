// How figures and users' text are written.

export const UNKNOWN = "–";

export const count = (number) => Math.round(number).toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (part) => `${(part * 100).toFixed(part > 0 && part < 0.1 ? 1 : 0)}%`;
export const range = (low, high) => (low === high ? count(low) : `${count(low)}–${count(high)}`);
const figure = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

/** Users' text, with what would hide or reorder it written as an escape. */
export const plain = (text) =>
  text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

/** `cn01–16`, or both names in full if they differ in more than their numbers. */
export function hosts(first, last) {
  const [stem, lastStem] = [first, last].map((name) => name.replace(/\d+$/, ""));
  return plain(first === last ? first : `${first}–${stem === lastStem ? last.slice(stem.length) : last}`);
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const at = units.findIndex(([size]) => whole >= size);
  if (at < 0 || at === 3) return `${whole} s`;
  const [[size, unit], [part, partUnit]] = units.slice(at);
  const rest = Math.floor((whole % size) / part);
  return `${Math.floor(whole / size)} ${unit}${rest ? ` ${rest} ${partUnit}` : ""}`;
}

/** In one unit, so that an estimate neither flickers nor looks exact. */
export function roughly(seconds) {
  if (seconds >= 2 * 86400) return `${count(seconds / 86400)} d`;
  if (seconds >= 2 * 3600) return `${count(seconds / 3600)} h`;
  return seconds >= 90 ? `${count(seconds / 60)} min` : `${count(Math.max(seconds, 0))} s`;
}

export function clock(time, withSeconds = true) {
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(time * 1000).toLocaleTimeString("en", withSeconds ? { ...parts, second: "2-digit" } : parts);
}

/** With its date, unless that is today's. */
export function moment(time) {
  const date = new Date(time * 1000);
  if (date.toDateString() === new Date().toDateString()) return clock(time);
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} ${clock(time, false)}`;
}

export function watts(value) {
  if (value >= 1e6) return `${figure(value / 1e6)} MW`;
  return value >= 1e3 ? `${figure(value / 1e3)} kW` : `${figure(value)} W`;
}

export const speed = (perSecond) =>
  perSecond >= 1 ? `${figure(perSecond)} steps/s` : `${figure(1 / perSecond)} s/step`;

// Light enough for dark labels, on either theme.
const COLOURS = ["#c3a6ee", "#6cb2f0", "#f5b35c", "#6fcfa4", "#f2938c", "#d9d062", "#69cfdb", "#efa0cf", "#a3cf72", "#9daef5", "#d9ab8a"];

/** An array's tasks share one. */
export const colour = (label) => COLOURS[parseInt(label) % COLOURS.length];
