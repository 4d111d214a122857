// Writes numbers and names as the reports in cells do.

/** @param {number} n */
export const count = (n) => n.toLocaleString("en");

/** @type {(n: number, thing: string, things?: string) => string} */
export const some = (n, thing, things = thing + "s") => `${count(n)} ${n === 1 ? thing : things}`;

/** @param {number} n */
export function bytes(n) {
  let power = 0;
  for (; n >= 1023.5 && power < 6; n /= 1024) power++;
  return `${n.toFixed(power === 0 || n >= 99.95 ? 0 : 1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

/** @param {number} n */
const threeDigits = (n) => n.toFixed(n >= 99.95 ? 0 : n >= 9.995 ? 1 : 2);

/** @param {number} s */
export function seconds(s) {
  if (s === 0) return "0";
  let power = 0;
  for (; s < 0.9995 && power < 3; s *= 1000) power++;
  return `${threeDigits(s)} ${["s", "ms", "µs", "ns"][power]}`;
}

/** @type {(n: number, unit: string) => string} */
export function scaled(n, unit) {
  let power = 0;
  for (; n >= 999.5 && power < 6; n /= 1000) power++;
  return `${Number(threeDigits(n))} ${["", "k", "M", "G", "T", "P", "E"][power]}${unit}`.trim();
}

/** @param {number} share */
export function percent(share) {
  if (share > 0 && share < 0.0001) return "<0.01%";
  return `${Number((100 * share).toFixed(share >= 0.0995 ? 0 : share >= 0.00995 ? 1 : 2))}%`;
}

/** @param {string} key */
export const shortKey = (key) => key.slice(0, 8);

/** @param {{name: string, backward?: boolean}} op */
export const opName = (op) => (op.backward ? "∇" : "") + op.name.split(".")[0];

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + ".";

/**
 * Names a module by its path and type, as "net.2 Linear".
 * @param {string | undefined} path
 * @param {string} [types] has the type of each part of the path
 */
export function moduleName(path = "", types = "") {
  const type = path && types.split(".")[path.split(".").length - 1];
  return type && type !== path ? `${path} ${type}` : path;
}
