// Spells the console's own figures. The values in tables come spelled from the server.

const EXACT = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB"];

export const count = (value: number): string => EXACT.format(value);

export const counted = (value: number, noun: string): string =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const short = (value: number): string => SHORT.format(value);

export const perSecond = (value: number): string =>
  `${short(value < 10 ? Math.round(value * 10) / 10 : Math.round(value))}/s`;

export function size(bytes: number): string {
  const power = Math.min(Math.max(0, Math.floor(Math.log2(bytes) / 10)), SIZES.length - 1);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 100 ? 1 : 0)} ${SIZES[power] ?? ""}`;
}

export function duration(ms: number): string {
  if (ms < 1) return `${(ms * 1000).toFixed(0)} µs`;
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  return `${(ms / 1000).toFixed(1)} s`;
}

/** A subject without its leading slash. */
export const relative = (subject: string): string => subject.slice(1);

export function inShell(word: string): string {
  return /^[\w/][\w/.:-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

export function inSql(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

export const isNumber = (type: string): boolean => /^(u?int\d+|float\d+|decimal\(.*\))$/.test(type);

export const isTime = (type: string): boolean => /^(date|timestamp(\(.*\))?)$/.test(type);
