// Making elements and writing quantities. Strings only ever become text nodes and attribute values.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const section = (title, note, ...children) =>
  html("section", {}, html("h2", {}, title), note && html("p", { class: "note" }, note), children);

/** Folded away, for what few readers came for. */
const more = (title, ...children) => html("details", { class: "more" }, html("summary", {}, title), children);

/** A sentence of ours, in which backticks mark code. */
const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

const bullets = (lines) => html("ul", {}, lines.map((line) => html("li", {}, prose(line))));

/** Calls `draw(width)` now and whenever the element's width changes. */
function onWidth(element, draw) {
  let drawn = 0;
  new ResizeObserver(() => {
    if (element.clientWidth !== drawn) requestAnimationFrame(() => draw((drawn = element.clientWidth)));
  }).observe(element);
  return element;
}

const count = (value) => Math.round(value).toLocaleString("en");
const figure = (value) => (value >= 999.5 ? count(value) : value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2));
const percent = (fraction) => (fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`);
const unitFor = (ms) => (ms >= 1e4 ? [1e3, "s"] : ms > 0 && ms < 0.1 ? [1e-3, "µs"] : [1, "ms"]);
const duration = (ms) => (ms ? `${figure(ms / unitFor(ms)[0])} ${unitFor(ms)[1]}` : "0");
const rangeOf = (step) => step.step_ms_range.map((end) => figure(end / unitFor(step.step_ms)[0])).join("–");
const dollars = (value) => `$${value < 1 ? value.toPrecision(3) : value < 100 ? value.toFixed(2) : count(value)}`;
const signed = (format) => (value) => (value > 0 ? "+" : value < 0 ? "−" : "") + format(Math.abs(value));
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function describeChange(beforeMs, afterMs) {
  const ratio = beforeMs / afterMs;
  if (!(Math.abs(ratio - 1) >= 0.005)) return "no change";
  return ratio > 1 ? `${figure(ratio)}× faster` : `${figure(1 / ratio)}× slower`;
}

const legend = (items) =>
  html("div", { class: "legend" },
    items.map(([colour, text]) => html("span", {}, html("i", colour === "wait" ? { class: "waiting" } : { style: { background: `var(--${colour})` } }), text)));
