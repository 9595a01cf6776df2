// Builds the page's nodes. A string only ever becomes a text node, so nothing from the store can turn into markup.
"use strict";

const byId = (id) => document.getElementById(id);
// A direction override in a name would reverse the figures that follow it.
const tame = (child) => (typeof child === "string" ? child.replace(/[\u202d\u202e]/g, "\ufffd") : child);
const present = (children) => children.flat(Infinity).filter(Boolean).map(tame);

function fill(node, classes, children) {
  if (classes.length) node.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) {
      if (value == null || value === false) continue;
      if (key === "style") for (const [name, part] of Object.entries(value)) node.style.setProperty(name, part);
      else if (key === "tip") tips.set(node, value);
      else if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
      else node.setAttribute(key, value);
    }
  }
  node.append(...present(children));
  return node;
}

/** An HTML element, as in `h("p.faint", {optional: "attributes"}, ...children)`. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, children);
}

function svg(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

/** Replaces a node's children, and keeps the focus (by `data-key`) and the scrolling of what was there. */
function redraw(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrolled = [...node.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  node.replaceChildren(...present(children));
  node.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
