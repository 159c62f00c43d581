// Numbers and values as people read them.

export const NOTHING = "–";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export function count(number) {
  return whole.format(number);
}

export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function fixed(number, places = 3) {
  return number?.toFixed(places) ?? NOTHING;
}

/** Never rounds some to none, or nearly all to all. */
export function percent(share, places = 0) {
  if (!Number.isFinite(share)) return NOTHING;
  const step = 10 ** -places;
  if (share > 0 && 100 * share < step) return `<${step.toFixed(places)}%`;
  if (share < 1 && 100 * share > 100 - step) return `>${(100 - step).toFixed(places)}%`;
  return `${(100 * share).toFixed(places)}%`;
}

export function measured(number) {
  const size = Math.abs(number);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return number.toExponential(1);
  return size >= 1000 ? count(Math.round(number)) : short.format(number);
}

export function shown(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  return String(value ?? NOTHING);
}

/** The first few of some names, and how many more there are. */
export function listed(names, most = 12) {
  if (names.length <= most + 1) return names.join(", ");
  return `${names.slice(0, most).join(", ")} and ${count(names.length - most)} more`;
}
