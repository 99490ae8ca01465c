// The result, and what every part of the page uses. Names from a model only ever become text nodes.

const byId = (id) => document.getElementById(id);
const sheet = JSON.parse(byId("data").textContent);
const nodes = sheet.nodes;
const SVG = new Set(["svg", "g", "path", "rect", "text", "title"]);
const WORDS = new Set(["NaN", "Infinity", "-Infinity"]);

function make(tag, attributes = {}, ...children) {
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const asNumber = (value) => (WORDS.has(value) ? Number(value) : value);

function format(given, digits = 3) {
  const value = asNumber(given);
  if (typeof value !== "number") return value ?? "–";
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e7)) return Number(value.toExponential(digits - 1)).toExponential();
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

const shorten = (text, most) => (text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const isFaulty = (node) => node.status === "fault" || node.status === "diverged";
const isForTheBrowser = (event) => event.altKey || event.ctrlKey || event.metaKey;
// Inside a notebook's frame, the page has none of its own.
const hasAddress = location.protocol !== "about:";
const classOf = (node) => node.status.replace("not run", "unobserved");
const byKey = (key) => nodes.find((node) => node.key === key);
const place = (node) => (node.index == null ? "" : node.isSource ? `s${node.index}` : node.subgraph ? `${node.subgraph}:${node.index}` : String(node.index));

nodes.forEach((node, position) => {
  node.position = position;
  node.values = sheet.columns.map((_, column) => asNumber(node.values[column] ?? null));
  node.words = [node.operator, node.name, node.tensor, node.status, ...(node.tensors ?? []).filter(([side]) => side === "Out").map(([, name]) => name)].join("\n").toLowerCase();
});

/** The chosen node, and the set that matches the search, or null. `main.js` changes them. */
const state = { chosen: null, matches: null };
