// What the policy believes, and the plans that it follows.
"use strict";

const LIST = new Intl.ListFormat("en-GB");
const FEW_RATINGS = 5;
const CROWD = 6; // past this many points, some may find no room for a label

function pairsCard({ shadowed, filtered }) {
  if (!shadowed.length) return null;
  const domain = domainOf(shadowed.map(({ pairs }) => pairs?.score), 0);
  const gap = signed(decimal);
  function shown({ baseline, pairs }) {
    if (!pairs?.score) return h("div");
    const cost = pairs.cost_share != null && `, at ${percent(pairs.cost_share)} of the cost`;
    return h("div.stack.tight",
      h("div.row.apart", h("span", h("bdi", pairs.plan), h("span.faint", " against ", h("bdi", baseline))),
        h("b.number", gap(pairs.score.mean))),
      whisker(pairs.score, domain, { format: gap, zero: true }),
      note(`${range(pairs.score, gap)}, on ${counted(pairs.tasks, "pair")} (${count(pairs.ratings)} rated by you)`, cost));
  }
  const about = "The pairs show a plan's score less the baseline's, on the same tasks. The line marks no difference";
  return card({ title: "What serves, and what the pairs showed", about: about + unfiltered(filtered.time) },
    shadowed.map((site) => h("div.proof",
      h("div", h("div.row.apart", h("b", whole(site.name)), pill(TONES[site.tone], site.standing)),
        h("p", h("span.faint", "Served by "), h("bdi", site.served_by)), note(site.evidence)),
      shown(site))));
}

function valuesCard({ heat, member, filtered, thumbs, shadowed, counted_in: unit }) {
  if (shadowed.length && !heat.rows.length) return null;
  const uses = heat.value === "use";
  const format = uses ? percent : scoreFormat(thumbs);
  const noun = NOUNS[member.kind].toLowerCase();
  const served = filtered.time ? `all the ${unit}s that it has served, whatever the dates` : `the ${unit}s that it served`;
  const heading = uses
    ? { title: "What gets used next", about: "Each tool's share of the uses, by the tool before it" }
    : thumbs ? {
      title: "Thumbs",
      about: `${thumbs.label}, and how many of each kind${unfiltered(filtered.time)}`,
    } : { title: "What it expects", about: `Each ${noun}'s expected score ± its interval, and ${served}` };
  if (heat.rows.every(({ cells }) => cells.every(({ value }) => value == null))) {
    return card(heading, empty("Nothing learned yet", "Values appear with the first rated tasks."));
  }
  const rows = heat.rows.map((row) => ({
    label: [
      whole(row.range ? `↳ ${row.range}` : row.state === "(all)" ? "All tasks" : row.state),
      note(counted(row.tasks, row.range ? "recent task" : unit)),
      row.depends && note(row.depends_on.length ? ["Best depends on ", h("bdi", LIST.format(row.depends_on))] : "No single best"),
      row.range && !row.depends && !row.best && note("No clear best"),
    ],
    cells: row.cells.map((cell, index) => (uses && !cell.visits ? null : {
      value: cell.value,
      text: format(cell.value),
      detail: thumbs ? `${compact(cell.rates.ups)} up · ${compact(cell.rates.downs)} down`
        : [bounded(cell) && `±${format((cell.high - cell.low) / 2)} · `, compact(cell.visits)],
      best: heat.actions[index] === row.best,
      thin: !uses && cell.rated < FEW_RATINGS,
      tip: () => tipOf(heat.actions[index], [
        ["On", whole(present([row.state, row.range]).join(", "))],
        [uses ? "Share of uses" : thumbs?.label ?? "Expected score", format(cell.value)],
        ["Interval", range(cell, format)],
        cell.cost != null && ["Cost", money(cell.cost)],
        [uses ? "Uses" : `${sentence(unit)}s served`, count(cell.visits)],
        ["Rated", count(cell.rated)],
        heat.actions[index] === row.best && !uses && ["Believed best", row.sure ? "clearly" : "not for sure"],
      ]),
    })),
  }));
  const key = (kind, text) => h("span", h(`i.key.${kind}`), text);
  return card(heading,
    heatMap(heat.actions, rows, ...(heat.rows.some(({ state }) => state.length > 24) ? [240, 156] : [])),
    legend(key("ramp", "Low to high"), key("best", uses ? "Most used" : "Believed best"),
      !uses && key("thin", `Under ${FEW_RATINGS} ratings`)),
    leftOut(heat.rows_left_out, "row"),
    leftOut(heat.actions_left_out, noun));
}

function frontierCard(data) {
  const [{ frontier, plans, thumbs, shadowed }, unit] = [data, countedIn(data)];
  if (!frontier) return null;
  const points = [
    ...frontier.policies.map((each, place) => ({
      ...each, name: sentence(each.name), colour: policyColour(each.name, place), policy: true,
      rows: [[unit.heading, count(each.tasks)]],
    })),
    ...frontier.agents.map((each) => ({
      ...each, name: each.agent, colour: colourOf(each.agent), rows: [["Share", percent(each.share)]],
    })),
  ].filter(({ score, cost }) => score?.mean != null && cost != null);
  if (shadowed.length && !points.length) return null;
  const about = thumbs ? `${thumbs.label}. ◆\u00a0a policy; ●\u00a0an agent`
    : "Up and to the left is better. ◆\u00a0a policy, as measured; ●\u00a0an agent alone, as estimated";
  const title = `${thumbs ? "Thumbs" : "Quality"} against cost`;
  return card({ title, about, span: plans?.length ? 7 : 12 },
    points.length ? scatterChart(title, points, thumbs, unit.cost) : empty("No scores yet", "Rate some results first."),
    points.length > CROWD && legend(points.map(({ name, colour }) => named(name, colour))));
}

function plansCard({ plans, frontier, thumbs }, beside) {
  if (!plans?.length) return null;
  const heading = { title: "Common plans", about: "What the policy tried, in order", span: beside ? 5 : 12 };
  return card(heading, h("div.capped", table([
    { title: "Plan", cell: (plan) => chain(plan.steps) },
    figures("Share", (plan) => h("b", percent(plan.share))),
    plans.some((plan) => plan.mean_score != null) && figures(scoreName(thumbs), (plan) => scoreFormat(thumbs)(plan.mean_score)),
    frontier && figures("Cost", (plan) => money(plan.mean_cost)),
    frontier && figures("Latency", (plan) => seconds(plan.mean_latency), "wide-only"),
  ], plans)));
}

function handOffsCard({ hand_offs: handOffs, member, thumbs, counted_in: unit }) {
  const mean = thumbs?.label.toLowerCase() ?? "mean score";
  const heading = { title: "Hand-offs", about: `How often the row passed its work to the column, and the ${mean}` };
  if (!handOffs?.cells.length) {
    const none = empty("No hand-offs", "Every task here ended with its first agent.");
    return member.kind === "team" && card(heading, none);
  }
  const taking = (side) => handOffs.agents.filter((agent) => handOffs.cells.some((cell) => cell[side] === agent));
  const rows = taking("from").map((from) => ({
    label: named(from),
    cells: taking("to").map((to) => {
      const cell = handOffs.cells.find((each) => each.from === from && each.to === to);
      return cell && {
        value: cell.tasks,
        text: count(cell.tasks),
        detail: cell.mean_score != null && (thumbs ? `${UNITS.rate(cell.mean_score)} per 100` : `score ${decimal(cell.mean_score)}`),
        tip: () => tipOf(chain([from, to]),
          [[`${sentence(unit)}s`, count(cell.tasks)], [scoreName(thumbs), scoreFormat(thumbs)(cell.mean_score)]]),
      };
    }),
  }));
  return card(heading, heatMap(taking("to"), rows), leftOut(handOffs.agents_left_out, "agent"));
}

function chainCards({ chains, filtered }) {
  if (!chains) return null;
  const about = filtered.any && `Over all time${unfiltered(true)}`;
  const list = (title, rows, name, none) => card({ title, about, span: 6 }, rows.length ? table([
    name,
    figures("Times", (row) => count(row.times)),
    "worked" in rows[0] && figures("Worked", (row) => percent(row.worked / row.times)),
  ], rows) : empty(none));
  const steps = { title: "Chain", cell: (row) => chain(row.chain ?? row.cycle) };
  return [
    list("Chains that work", chains.working, steps, "None has worked more often than not"),
    list("Tools", chains.tools, { title: "Tool", cell: (row) => named(row.tool) }, "No tool has been used yet"),
    list("Chains that fail", chains.failing, steps, "None fails as often as it works"),
    list("Loops", chains.loops, steps, "No chain went round in circles"),
  ];
}

const policyView = cardsView((data) => {
  const frontier = frontierCard(data);
  return [pairsCard(data), valuesCard(data), frontier, plansCard(data, frontier), handOffsCard(data), chainCards(data)];
});
