// The pieces that every view is made of, and each agent's colour.
"use strict";

const SERIES = 14;
const NOT_AGENTS = ["(others)", "(done)"];
const NO_TYPE = "(no type)";
const NOUNS = { team: "Agent", chooser: "Action", ranker: "Tool" };
const per100 = orDash((value) => digits(value, { minimumFractionDigits: 1, maximumFractionDigits: 1 }));
const UNITS = {
  score: decimal, reward: decimal, dollars: money, seconds, share: percent, rate: orDash((share) => per100(100 * share)),
};
const places = new Map();

/** Past the palette's end, the hues come round again, greyer. */
function hue(place) {
  const plain = `var(--series-${place % SERIES})`;
  return place < SERIES ? plain : `color-mix(in oklab, ${plain} 55%, var(--other))`;
}

function colourOf(agent) {
  if (NOT_AGENTS.includes(agent)) return "var(--other)";
  if (!places.has(agent)) places.set(agent, places.size);
  return hue(places.get(agent));
}

const POLICIES = new Map([["learned", "var(--accent)"], ["baseline", "var(--faint)"]]);
const policyColour = (name, place) => POLICIES.get(name) ?? hue(SERIES - 1 - (place % SERIES));
const painted = (colour) => ({ style: { "--colour": colour } });

function named(name, colour = colourOf(name)) {
  const tip = name.length > 14 ? () => tipOf(name) : null;
  return h("span.named", { ...painted(colour), tip }, h("bdi", name));
}

const clipped = (text) => h("bdi.clipped", { tip: text.length > 14 ? () => tipOf(text) : null }, text);
/** A type or a state, never cut short: two of them may differ only in their last label. */
function whole(text) {
  const short = (label) => (label.length > 120 ? `${label.slice(0, 60)}…${label.slice(-60)}` : label);
  return h("bdi.whole", text.split(/(?<=, )/).map((label) => h("span", short(label))));
}

/** One of our own sentences, with its commands drawn as code. A backtick in a name that it quotes stays as it is. */
const worded = (text) => text && text.split(/`(whonext [^`\n]+)`/).map((part, at) => (at % 2 ? h("code.inline", part) : part));
/** A reason that came with no capital, and perhaps no full stop. */
const stated = (text) => worded(fullStop(sentence(text)));

const pill = (tone, ...text) => h(`span.pill.${tone}`, text);
const legend = (...entries) => h("div.legend", entries);
const note = (...text) => h("p.faint.small", text);
const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));
const leftOut = (number, noun) => number > 0 && note(`${counted(number, `more ${noun}`)} not shown.`);
const chain = (names) =>
  h("span.chain", names.map((name, index) => h("span.link", index > 0 && h("span.faint", "→"), named(name))));
const command = (text) => h("pre.command", text);

function card({ title, about, span = 12, aside }, ...body) {
  return h(`section.card.span-${span}`, h("header", h("div", h("h2", title), about && h("p", about)), aside), body);
}

/** Columns are {title, cell: row => content, kind: classes}. One that is falsy is left out. */
function table(columns, rows, attributes = () => ({})) {
  const shown = columns.filter(Boolean);
  const cells = (tag, content) => shown.map((column) => h(`${tag}.${column.kind ?? ""}`, content(column)));
  const body = rows.map((row) => h("tr", attributes(row), cells("td", (column) => column.cell(row))));
  return h("div.scroll", h("table", h("thead", h("tr", cells("th", (column) => column.title))), h("tbody", body)));
}

const figures = (title, cell, kind = "") => ({ title, cell, kind: `right.${kind}` });

/** A list of [label, value], without the rows that have no value. */
function facts(rows, kind = "") {
  const known = rows.filter((row) => row?.[1]);
  return h(`dl.facts.${kind}`, known.map(([label, value]) => h("div", h("dt", label), h("dd.number", value))));
}

function meter(share, colour) {
  const width = `${100 * Math.min(Math.max(share ?? 0, 0), 1)}%`;
  return h("span.meter", h("i", { style: { width, "--colour": colour ?? "var(--accent)" } }));
}

const shareBar = (share, colour) => h("span.beside", h("span.number", percent(share)), meter(share, colour));

// Where people choose what to rate, a mean is no score. A view's data then says so, in `thumbs`.
const scoreName = (thumbs) => thumbs?.label ?? "Score";
const scoreFormat = (thumbs) => (thumbs ? UNITS.rate : decimal);
const RATES = [["ups_per_100", "Up per 100", per100], ["downs_per_100", "Down per 100", per100]];

/** What a table by agent, type or plan counts. A run is one task, but may be several attempts. */
const countedIn = ({ counted_in: noun }) =>
  ({ heading: `${sentence(noun)}s`, cost: noun === "attempt" ? "Cost an attempt" : "Cost a task" });

function attemptNote({ counted_in: noun, view }) {
  if (noun !== "attempt" || !["overview", "policy", "learning"].includes(view)) return null;
  return note("A run is one task. By agent, type or plan, each try at it or at a sub-agent's thread is one attempt, ",
    "of the agent that ended it.");
}

function sampleNote({ sample, summary }) {
  if (!sample?.sampled) return null;
  return note(summary ? "The measures and shares are drawn" : "Drawn", ` from a sample of ${count(sample.episodes)} of about ${count(sample.of)} tasks.`);
}

function callerNote({ by_caller: named, view }) {
  if (!named?.tasks || !["overview", "learning"].includes(view)) return null;
  return h("p.soft.small.aside", named.all ? "The caller named the agent of every task here, so the policy chose none."
    : `The agents' shares and scores leave out ${counted(named.tasks, "task")} whose caller named the agent.`);
}

/** A view that is drawn afresh from each load's data. */
const cardsView = (cards) => (root) => (data) =>
  redraw(root, h("div.grid", data.thumbs && h("p.soft.small.aside", worded(data.thumbs.note)), callerNote(data),
    cards(data), attemptNote(data), sampleNote(data)));
