// Elements and figures. Text always goes in as a text node, so nobody's title can be markup.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (value) =>
  value >= 100 ? Math.round(value).toLocaleString("en") : digits.format(Math.round(value * 10) / 10);

export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const millis = (value) =>
  value >= 1000 ? `${digits.format(value / 1000)} s` : `${count(value)} ms`;

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(value || 1) / 10), units.length - 1);
  return `${count(value / 1024 ** power)} ${units[power]}`;
}

export function span(seconds) {
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, length] = units.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.max(Math.round(seconds / length), 0)} ${unit}`;
}

/** An ID or an address, shortened, with the whole of it as a tooltip. */
export function identifier(id) {
  const name = id.replace(/^ak:(did_core:key|realm):/, "");
  const made = element("code", "", name.length > 24 ? `${name.slice(0, 10)}…${name.slice(-4)}` : name);
  made.title = id;
  return made;
}

/** A stacked bar of `parts`, each {value, tint}, out of `whole`. */
export function bar(parts, whole) {
  const pieces = parts.map(({ value, tint }) => {
    const piece = element("i", tint);
    piece.style.width = `${(100 * value) / whole}%`;
    return piece;
  });
  return element("div", "bar", ...pieces);
}

/** The legend of a bar of bytes. */
export function keys(parts) {
  const key = ({ label, value, tint }) => element("span", `key ${tint}`, `${label} ${bytes(value)}`);
  return element("div", "keys quiet", ...parts.filter(({ value }) => value).map(key));
}
