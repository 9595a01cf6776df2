// Draws the trees that the server makes of replies and conversations. Only the tags listed here become elements.
"use strict";

const PIECE = 4000; // characters. Long text is drawn in pieces, so that the browser lays out only those in view

const ELEMENTS = new Map(Object.entries({
  paragraph: "p", heading: "h4", quote: "blockquote", list: "ul", listing: "pre", rule: "hr", row: "tr", head: "th",
  cell: "td", strong: "strong", emphasis: "em", struck: "s", code: "code", fields: "div.fields", field: "div.field",
  name: "span.name", note: "span.faint.small", mark: "mark",
}));
const DIRECTED = ["paragraph", "heading"]; // each may be in a script that is written from the right

/** Cut after a line, or else a word, where there is one. */
function piecesOf(text) {
  const pieces = [];
  for (let start = 0; start < text.length;) {
    const ahead = text.slice(start, start + PIECE);
    const whole = start + PIECE >= text.length;
    const length = whole ? PIECE : ahead.lastIndexOf("\n") + 1 || ahead.lastIndexOf(" ") + 1
      || PIECE - /[\ud800-\udbff]$/.test(ahead);
    pieces.push(ahead.slice(0, length));
    start += length;
  }
  return pieces;
}

function asWritten(children) {
  const long = children.length === 1 && children[0].length > 5 * PIECE;
  return h("div.written", { dir: "auto" },
    long ? piecesOf(children[0]).map((piece) => h("div.piece", piece)) : children.map(drawn));
}

/** What it holds is drawn when it is first opened. */
function fold(summary, children) {
  const ontoggle = () => details.children.length === 1 && details.append(...children.map(drawn));
  const details = h("details.fold", { ontoggle }, h("summary", summary));
  return details;
}

function drawn(node) {
  if (typeof node === "string") return node;
  const { tag, value, children = [] } = node;
  if (tag === "plain") return asWritten(children);
  if (tag === "fold") return fold(value, children);
  const inside = children.map(drawn);
  switch (tag) {
    case "item": return h("li", h("span.faint", value), h("div", inside));
    case "table": return h("div.sideways", h("table", h("tbody", inside)));
    case "call": return h("div.tool-call", h("p", h("span.faint", "Calls "), inside[0]), inside.slice(1));
    case "link": return h("a", { href: value, target: "_blank", rel: "noopener noreferrer" }, inside);
    case "image": return h("img", { src: value, alt: "An image in the conversation", onclick: enlarge });
    default: return h(ELEMENTS.get(tag) ?? "span", { dir: DIRECTED.includes(tag) && "auto" }, inside);
  }
}

const enlarge = ({ target }) => target.classList.toggle("large");
const prose = (nodes) => h("div.prose", nodes.map(drawn));
