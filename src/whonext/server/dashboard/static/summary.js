// Under a team's three answers: a row for each call site, and the bill over time.
"use strict";

const FIRST_SITES = 10; // of the costliest, and as many again of those in trouble, are shown before the rest

function sitesCard({ summary: { sites, money: total }, filtered }) {
  if (!sites.length) return null;
  const troubled = sites.filter(({ tone }) => ["warn", "bad"].includes(tone));
  const first = new Set([...sites.slice(0, FIRST_SITES), ...troubled.slice(0, FIRST_SITES)]);
  const moved = sites.filter(({ share }) => share > 0).length;
  const elsewhere = sites.reduce((left, { spent }) => left - spent, total.spent);
  const about = present([
    sites.length > 1 && `Traffic has moved at ${moved ? count(moved) : "none"} of ${count(sites.length)}. The costliest come first.`,
    filtered.any && "Money is of the tasks that match. The evidence is as of now.",
  ]).join(" ");
  const name = (site) => h("a", { href: viewLink("site", { site: site.name }), "data-key": `site ${site.name}` }, h("bdi", site.name));
  const labelled = (title, cell, kind) => ({ title, kind, cell: (site) => [h("span.heading", title), cell(site)] });
  const node = card({ title: "Call sites", about },
    table([
      { title: "Site", kind: "site-name", cell: (site) => [name(site), note(counted(site.tasks, "task"))] },
      labelled("Spent", (site) => money(site.spent), "right"),
      sites.some(({ saved }) => saved != null) && labelled("Saved", (site) => h("b", money(site.saved)), "right"),
      labelled("Served by", (site) => h("bdi", site.served_by), "served"),
      { title: "Status", kind: "standing", cell: (site) => pill(TONES[site.tone], site.standing) },
      { title: "Evidence, or why it stays", kind: "why", cell: (site) => linked(site.evidence) },
    ], sites, (site) => ({ class: !first.has(site) && "folded" })),
    elsewhere > 1e-6 && note(`Another ${money(elsewhere)} of the bill${total.benchmarks ? ", which includes the benchmarks," : ""} belongs to no site.`),
    first.size < sites.length && unfolder("sites", `Show all ${count(sites.length)} sites`, "Show fewer"));
  node.classList.add(...present(["sites", openCards.has("sites") && "unfolded"]));
  return node;
}

function billCard({ summary: { bill, paid_off: paidOff } }) {
  if (bill.length < 2) return null;
  const column = (key) => bill.map((point) => point[key]);
  const [times, spent, baseline] = ["time", "spent", "baseline"].map(column);
  const compared = filled(baseline);
  const [ours, theirs] = [["Your bill", "var(--accent)"], ["The baseline alone", "var(--faint)"]];

  function marks(x, y, at) {
    const line = (kind, indexes, values, [, colour]) =>
      svg(`polyline.curve.${kind}`, { ...painted(colour), points: trace(indexes, x, y, values).join(" ") });
    const lower = spent.map((each, index) => Math.min(each, baseline[index]));
    const isLate = paidOff > (times[0] + times.at(-1)) / 2;
    return [
      svg("g", painted("var(--good)"), area("band", compared, x, y, lower, baseline)),
      svg("g", painted("var(--warn)"), area("band", compared, x, y, lower, spent)),
      compared.length > 0 && line("dashed", compared, baseline, theirs),
      line("", filled(spent), spent, ours),
      paidOff != null && svg("g.paid-off",
        svg("line", { x1: at(paidOff), x2: at(paidOff), y1: 6, y2: y(0) }),
        svg("text.label", { x: at(paidOff) + (isLate ? -7 : 7), y: 22, "text-anchor": isLate && "end" },
          `Proof paid off, ${day(paidOff)}`)),
    ];
  }
  const rows = (index) => [[named(...ours), money(spent[index])], baseline[index] != null && [named(...theirs), money(baseline[index])]];
  const key = ([label, colour], values) => h("span", named(label, colour), " ", h("b.number", money(values.at(-1))));
  const [title, aside] = ["The bill over time", legend(key(ours, spent), compared.length > 0 && key(theirs, baseline))];
  return card({ title, about: "Running totals of all that the providers billed", aside },
    timeChart({ label: title, height: 240, times, values: extent([0, spent, baseline]), format: money, marks, rows }));
}
