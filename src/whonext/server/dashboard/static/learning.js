// How scores, traffic and exploring have changed over time.
"use strict";

function curvesCard(data) {
  const groups = [
    ["policies", "Policy", policyColour],
    ["agents", NOUNS[data.member.kind], (name) => colourOf(name)],
    ["roles", sentence(data.role), (_, place) => hue(place)],
  ];
  const [key, title, colour] = groups.find(([each]) => each === route().by) ?? groups[0];
  const noun = key === "policies" ? "task" : data.counted_in;
  const curves = data.curves[key].map((curve, place) => ({ ...curve, colour: colour(curve.name, place) }));
  const aside = h("div.choices", { role: "group", "aria-label": "Compare by" }, groups.map(([by, label]) =>
    h("button", { "aria-pressed": String(by === key), "data-key": by, onclick: () => go({ by }) }, label)));
  const about = `A moving mean of ${data.thumbs ? "all replies" : `rated ${noun}s`}, with its 95% interval`;
  return card({ title: `${scoreName(data.thumbs)}${data.thumbs ? "," : ""} over time`, about, aside },
    curveChart({ label: `${scoreName(data.thumbs)} by ${title}`, times: data.times, curves, format: UNITS[data.unit], height: 280, needs: "scores of live tasks" }),
    legend(curves.map((curve) => named(curve.name, curve.colour))),
    leftOut(data.left_out[key], "curve"));
}

function trendCard({ times }, title, about, mean, format) {
  const curves = [{ name: title, colour: "var(--accent)", mean }];
  return card({ title, about }, curveChart({ label: title, times, curves, format, height: 110, fromZero: true }));
}

function rolesCard(data) {
  const [{ roles, role, roles_left_out: more, thumbs }, unit] = [data, countedIn(data)];
  if (!roles.length) return null;
  const domain = domainOf(roles.map(({ score }) => score));
  const priced = roles.some(({ cost }) => cost != null);
  const scored = roles.some(({ score }) => score.mean != null);
  return card({ title: `Efficiency by ${role}` }, table([
    { title: sentence(role), cell: (row) => whole(row.role ?? "(none)") },
    figures(unit.heading, (row) => count(row.tasks), "wide-only"),
    thumbs ? figures(thumbs.label, (row) => UNITS.rate(row.score.mean))
      : scored && { title: "Score", kind: "roomy.spaced", cell: (row) => estimateBar(row.score, domain) },
    priced && figures(unit.cost, (row) => money(row.cost)),
    priced && scored && !thumbs && figures("Score a dollar", (row) => compact(row.score_per_dollar), "wide-only"),
    priced && figures("Latency", (row) => seconds(row.latency), "wide-only"),
    priced && figures("Steps", (row) => decimal(row.steps), "wide-only"),
    { title: "Most used", kind: "wide-only.spaced", cell: (row) => row.best && named(row.best) },
  ], roles), leftOut(more, "row"));
}

function levelsCard({ levels, filtered }) {
  if (!levels) return null;
  const rows = levels.rows.map(({ level, name, members, tasks, cells }) => ({
    label: [
      clipped(name ?? "(none)"),
      note(sentence(level), level !== "member" && ` of ${count(members)}`,
        h("span.wide-only", ` · ${counted(tasks, "task")}`)),
    ],
    cells: cells.map((cell, index) => cell && {
      value: cell.mean,
      text: decimal(cell.mean),
      detail: bounded(cell) && `±${decimal((cell.high - cell.low) / 2)}`,
      tip: () => tipOf(levels.actions[index], [["Score", decimal(cell.mean)], ["Interval", range(cell, decimal)]]),
    }),
  }));
  const about = `Each action's score for the member, its group and the whole fleet${unfiltered(filtered.time)}`;
  return card({ title: "The fleet's three levels", about }, heatMap(levels.actions, rows, 220));
}

const learningView = cardsView((data) => {
  if (!data.tasks.some(Boolean)) return h("section.card", empty("No tasks here", "Nothing matches these filters yet."));
  return [
    curvesCard(data),
    card({ title: "Share of the traffic", about: `Where the ${data.counted_in}s went`, span: 7 },
      stackChart({ label: "Share of the traffic", times: data.times, layers: data.traffic }),
      legend(data.traffic.map(({ name }) => named(name)))),
    h("div.stack.side.span-5",
      trendCard(data, "Exploring", "Tasks that took a less likely choice", data.exploration, percent),
      data.cost && trendCard(data, "Cost a task", null, data.cost, money)),
    levelsCard(data),
    rolesCard(data),
  ];
});
