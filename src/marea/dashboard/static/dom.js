// Changes the page in place, and only where it differs, so that selection, focus and scroll stay.
// Text is only ever set as text.

export const $ = (selector) => document.querySelector(selector);

const SVG_TAGS = new Set(["svg", "polyline"]);

/** A description of an element. Children are descriptions or strings; false and null are left out. */
export const h = (tag, attributes, ...children) => ({ tag, attributes: attributes ?? {}, children });

/** A sentence in which `backquotes` mark commands. */
export const sentence = (text) =>
  text.split(/`([^`]*)`/).map((part, at) => (at % 2 ? h("code", null, part) : part));

/** Makes `parent` hold these. A child with a `key` keeps its element wherever it moves. */
export function fill(parent, ...children) {
  const wanted = children.flat().filter((child) => child);
  const keys = wanted.map((child, at) => `${child.tag} ${child.attributes?.key ?? `#${at}`}`);
  const kept = new Set(keys);
  const present = new Map();
  for (const node of [...parent.childNodes]) {
    if (kept.has(node.filledAs)) present.set(node.filledAs, node);
    else node.remove();
  }
  let next = parent.firstChild;
  wanted.forEach((child, at) => {
    const node = present.get(keys[at]) ?? create(child);
    node.filledAs = keys[at];
    update(node, child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, child) {
  if (!child.tag) {
    if (node.data !== child) node.data = child;
    return;
  }
  const { key, style = {}, ...attributes } = child.attributes;
  const described = JSON.stringify(child.attributes);
  if (node.describedAs !== described) {
    node.describedAs = described;
    for (const name of node.getAttributeNames()) if (!(name in attributes)) node.removeAttribute(name);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    Object.assign(node.style, style);
  }
  fill(node, ...child.children);
}
