// The first screen: three answers, and then what they rest on.
"use strict";

const TONES = { good: "good", neutral: "plain", warn: "warn", bad: "bad" };
const SIGNS = [
  ["value_change", "Change in values", "at most", fine],
  ["reward_variance", "Variance of scores", "at most", fine],
  ["success_rate", "Success rate", "at least", percent],
  ["exploration_rate", "Exploring", "at most", percent],
];
const STATES = { "no ratings": "warn", learning: "accent", settled: "good", stuck: "bad" };

const rivalOf = ({ against }) => (against.basis === "estimate" ? "Best alone" : "Baseline");

const openCards = new Set(); // by key, so that a live update leaves them open

/** A button that puts the class `unfolded` on its card, and takes it off. */
function unfolder(key, more, fewer) {
  const label = () => (openCards.has(key) ? fewer : more);
  function onclick({ target }) {
    if (!openCards.delete(key)) openCards.add(key);
    target.closest(".card").classList.toggle("unfolded");
    target.setAttribute("aria-expanded", openCards.has(key));
    redraw(target, label());
  }
  return h("button.unfolder", { onclick, "aria-expanded": String(openCards.has(key)), "data-key": key }, label());
}

/** Where the dashboard can do what a command does, the command links there. */
function linked(text) {
  const review = (code) => h("a", { href: viewLink("review", { site: null }) }, code);
  return worded(text).map((part) => (!report && part.textContent === "whonext review" ? review(part) : part));
}

/** On a phone, all but the first sentence of its evidence is folded, so that three answers fit on one screen. */
function answerCard({ question, tone, verdict, evidence }, span, ...more) {
  return h(`section.card.answer.span-${span}.${TONES[tone]}.${openCards.has(question) ? "unfolded" : ""}`,
    h("h2.status", question),
    h("p.verdict", verdict),
    h("ul.evidence", evidence.map((line) => h("li", linked(line)))),
    evidence.length > 1 && unfolder(question, "More", "Less"),
    more);
}

function scoreTrend(data) {
  const { curve, measures } = data;
  if (curve.filter(({ score }) => score?.mean != null).length < 2) return null;
  const name = scoreName(data.thumbs);
  const part = (key) => curve.map(({ score }) => score?.[key]);
  const curves = [{ name, colour: "var(--accent)", mean: part("mean"), low: part("low"), high: part("high") }];
  const value = measures[0].baseline?.mean;
  const level = value == null ? null : { name: rivalOf(data), value };
  const [times, format] = [curve.map(({ time }) => time), UNITS[measures[0].unit]];
  return curveChart({ label: `${name} over time`, times, curves, format, height: 104, level });
}

function standing({ totals, release, member, filtered }) {
  const stage = release?.sites > 1 ? "" : `Stage ${release?.stage + 1} of ${release?.stages.length}, `;
  const kept = release?.shadowed && !release.stopped ? "In shadow" : "Rolled back";
  const served = release?.share ? `${stage}${percent(release.share)} of ${release.sites > 1 ? "recent " : ""}traffic` : kept;
  const rated = `${count(totals.rated)} (${percent(totals.share_rated)})`;
  return facts([
    [filtered.any ? "Tasks that match" : "Tasks", count(totals.episodes)],
    (!release?.shadowed || totals.rated > 0) && ["Rated", report ? rated : h("a", { href: viewLink("review"), "data-key": "rated" }, rated)],
    release ? ["Release", h("a", { href: viewLink("releases"), "data-key": "release" }, served)]
      : ["Policy", member.policy],
  ], "across");
}

function measureCard({ label, unit, value, baseline, difference, verdict }, span, ours, other) {
  const format = UNITS[unit];
  const compared = baseline?.mean != null && value.mean != null;
  const domain = compared ? domainOf([value, baseline]) : domainOf([value], 0, unit === "share" ? 1 : null);
  const tone = { better: "good", worse: "bad" }[verdict];
  const gap = compared && signed(format)(difference?.mean ?? value.mean - baseline.mean);
  const tip = () => tipOf(`${ours} less ${other.toLowerCase()}`,
    [["Difference", gap], ["Interval", range(difference, format)]]);
  const line = (name, estimate, colour) => [
    h("span.faint", name), whisker(estimate, domain, { colour, format }), h("span.number.right", format(estimate.mean)),
  ];
  return h(`section.card.measure.span-${span}`,
    h("div.row.apart", h("h2", label),
      compared && verdict && h("span", { tip }, pill(tone ?? "plain", tone ? verdict : "no clear gap"))),
    h("p.figure", format(value.mean), " ", h("small", compared ? gap : range(value, format))),
    value.mean != null && h("div.pair", line(ours, value), compared && line(other, baseline, "var(--faint)")));
}

function trafficCard(data, span) {
  const { agents, agents_left_out, member, thumbs } = data;
  const noun = NOUNS[member.kind];
  const heading = { title: "Who gets the work", about: `Share of the traffic, and how those ${data.counted_in}s went`, span };
  if (!agents.length) return card(heading, empty("No tasks here", "Nothing matches these filters yet."));
  const domain = domainOf(agents.map(({ score }) => score));
  const priced = agents.some(({ cost }) => cost != null);
  const pieces = agents.filter(({ share }) => share > 0).map(({ agent, share }) =>
    h("i", {
      style: { flex: share, "--colour": colourOf(agent) },
      tip: () => tipOf(agent, [["Share", percent(share)]]),
    }));
  const rest = 1 - agents.reduce((sum, { share }) => sum + share, 0);
  const scored = !thumbs && agents.some(({ score }) => score.mean != null);
  return card(heading,
    standing(data),
    h("div.shares", pieces, rest > 0.005 && h("i", { style: { flex: rest, "--colour": "var(--line)" } })),
    table([
      { title: noun, cell: (row) => named(row.agent) },
      figures("Share", (row) => h("b", percent(row.share))),
      figures(countedIn(data).heading, (row) => count(row.tasks), "wide-only"),
      ...(thumbs ? RATES : []).map(([key, label, format]) => figures(label, (row) => format(row.rates[key]))),
      scored && { title: "Score", kind: "roomy.spaced", cell: (row) => estimateBar(row.score, domain, colourOf(row.agent)) },
      priced && figures(countedIn(data).cost, (row) => money(row.cost), scored || thumbs ? "wide-only" : ""),
      priced && !thumbs && figures("Latency", (row) => seconds(row.latency), "wide-only"),
    ], agents),
    leftOut(agents_left_out, noun.toLowerCase()));
}

function convergenceCard({ convergence, filtered, thumbs, release }, span) {
  const rows = SIGNS.filter(([key]) => !thumbs || !["reward_variance", "success_rate"].includes(key)).map(([key, label, side, format]) => {
    const { value, threshold, within: met } = convergence[key];
    const mark = value != null && h(`span.mark.${met ? "good" : "warn"}`, met ? "✓" : "not yet");
    return [[label, h("span.faint.small", ` ${side} ${format(threshold)}`)], [h("b", format(value)), mark]];
  });
  const aside = release?.stopped ? pill("bad", "Rolled back")
    : pill(STATES[convergence.state], sentence(convergence.state));
  return card({ title: "Convergence", about: `${thumbs ? "Two" : "Four"} signs, over the latest tasks${unfiltered(filtered.any)}`, aside, span }, facts(rows));
}

function budgetCard({ budget, goal, filtered, thumbs }) {
  if (!budget && goal?.mean_cost == null && goal?.min_quality == null) return null;
  const used = budget && (budget.spent_today + budget.reserved) / budget.daily_cap;
  return card({ title: budget ? "Budget" : "Goal", about: filtered.any && `As of now${unfiltered(true)}` },
    budget && h("div.stack.tight.thick",
      h("p.figure", money(budget.spent_today), " ", h("small", `of ${money(budget.daily_cap)} today`)),
      meter(used, used > 0.9 ? "var(--bad)" : null)),
    facts([
      budget && ["Left today", money(budget.left_today)],
      budget?.reserved > 0 && ["Held for calls in flight", money(budget.reserved)],
      goal?.mean_cost != null && ["Goal", `${money(goal.mean_cost)} a task`],
      goal?.min_quality != null && ["Goal", `A score of ${decimal(goal.min_quality)}`],
      goal?.so_far != null && (!thumbs || goal.mean_cost != null)
        && ["So far", (goal.mean_cost == null ? decimal : money)(goal.so_far)],
    ], "across"));
}

function judgeCard({ judge, filtered, release }) {
  if (!judge?.scored && !judge?.failed && !judge?.unreadable && !judge?.agreement) return null;
  const [{ agreement }, errors] = [judge, Object.entries(judge.bias)];
  return card({ title: "The judge", about: filtered.any && `Over all time${unfiltered(true)}` },
    agreement
      ? h("p.figure", percent(agreement.same_verdict), " ",
        h("small", `agreement with people, on ${counted(agreement.tasks, "task")}`))
      : !release?.shadowed && note("Rate the sample in Review to see how well it agrees with you."),
    facts([
      ["Scored", `${count(judge.scored)}, for ${money(judge.spent)}`],
      agreement && ["Against people's scores", signed(decimal)(agreement.bias)],
      judge.failed + judge.unreadable > 0 && ["Failed or unreadable", count(judge.failed + judge.unreadable)],
    ], "across"),
    errors.length > 0 && table([
      { title: "Agent", cell: ([name]) => named(name) },
      figures("Tasks with both", ([, { tasks }]) => count(tasks)),
      figures("Its error", ([, error]) =>
        [h("b", signed(decimal)(error.mean)), h("span.faint", ` ±${decimal(error.standard_error)}`)]),
    ], errors),
    errors.length > 0 && note("The judge's score less a trusted one, ± a standard error. Above 0 is too generous. ",
      "The scores on this page are not corrected for it."));
}

/** They stand beside the table of agents as far as it reaches, and the rest go below it. */
function healthCards(data) {
  const cards = present([!data.summary && convergenceCard(data), budgetCard(data), judgeCard(data)]);
  const beside = cards.splice(0, 1 + Math.floor(data.agents.length / 7));
  return [beside.length > 0 && h("div.stack.side.span-4", beside), cards.length > 0 && h("div.abreast", cards)];
}

/** A measure that no task has yet is no news. */
function measureCards({ measures, against, summary, release }) {
  const shown = measures.filter(({ value }) => value.mean != null);
  return shown.length > 0 && [
    shown.map((measure) => measureCard(measure, 12 / shown.length, release?.shadowed ? "Moved" : "Learned", rivalOf({ against }))),
    h("p.faint.small.aside", worded(against.note), summary && " Costs here are of serving alone, not the whole bill."),
  ];
}

const overviewView = cardsView((data) => [
  data.answers.map((answer, index) => answerCard(answer, 4, !data.summary && index === 0 && scoreTrend(data))),
  data.summary && [sitesCard(data), billCard(data)],
  data.learning && [answerCard(data.learning, 8, scoreTrend(data)), convergenceCard(data, 4)],
  measureCards(data),
  trafficCard(data, healthCards(data)[0] ? 8 : 12),
  healthCards(data),
]);
