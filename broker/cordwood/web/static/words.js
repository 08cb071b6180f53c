// Numbers as people read them.

export const TIME_UNITS = [["days", 864e5], ["hours", 36e5], ["minutes", 6e4], ["seconds", 1e3], ["ms", 1]];
export const SIZE_UNITS = [["TiB", 2 ** 40], ["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]];
const SPANS = [["y", 365 * 864e5], ["d", 864e5], ["h", 36e5], ["m", 6e4], ["s", 1e3]];

export const number = (value) => value.toLocaleString("en-US");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function size(bytes) {
  const [name, unit] = SIZE_UNITS.find(([, each]) => bytes >= each) ?? ["B", 1];
  return `${number(Number((bytes / unit).toFixed(bytes < 100 * unit ? 1 : 0)))} ${name}`;
}

export const knownSize = (bytes) => (bytes === null ? "unknown" : size(bytes));

/** Such as the largest value of a setting, which is how people write "no limit". */
export const isEndless = (value) => value > Number.MAX_SAFE_INTEGER;

/** The two largest units, rounded down as the commands do: `6d 23h`. */
export function span(ms) {
  if (ms < 1000) return `${ms}ms`;
  const at = SPANS.findIndex(([, unit]) => ms >= unit);
  const [[big, bigMs], [small, smallMs] = ["", Infinity]] = SPANS.slice(at);
  const rest = Math.floor((ms % bigMs) / smallMs);
  return `${Math.floor(ms / bigMs)}${big}${rest ? ` ${rest}${small}` : ""}`;
}

export function relative(ms, nowMs) {
  if (Math.abs(ms - nowMs) < 1000) return "now";
  return ms < nowMs ? `${span(nowMs - ms)} ago` : `in ${span(ms - nowMs)}`;
}

/** For something that is yet to happen, even if it is overdue. */
export const due = (ms, nowMs) => relative(Math.max(ms, nowMs), nowMs);

export function moment(ms) {
  const date = new Date(ms);
  return Number.isNaN(date.getTime()) ? `${ms} ms` : `${date.toISOString().replace(/T(.*)\..*/, " $1")} UTC`;
}
