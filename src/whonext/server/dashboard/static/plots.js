// Charts of estimates: a whisker, a heat map, and score against cost.
"use strict";

const domainOf = (estimates, ...more) => extent([more, estimates.map((each) => [each?.mean, each?.low, each?.high])]);

/** One estimate on a line that spans `domain`: a dot for the mean, and a bar for its interval. */
function whisker(estimate, domain, { colour = "var(--accent)", format = decimal, zero = false } = {}) {
  if (estimate?.mean == null) return h("span.whisker");
  const x = scale(domain, 4, 96);
  const span = bounded(estimate) && { left: `${x(estimate.low)}%`, right: `${100 - x(estimate.high)}%` };
  const tip = () => tipOf(format(estimate.mean), [["Interval", range(estimate, format) ?? "too few to tell"]]);
  return h("span.whisker", { ...painted(colour), tip },
    zero && h("i.zero", { style: { left: `${x(0)}%` } }),
    span && h("i.span", { style: span }),
    h("i.at", { style: { left: `${x(estimate.mean)}%` } }));
}

function estimateBar(estimate, domain, colour) {
  return h("span.beside", h("span.number", decimal(estimate?.mean)), whisker(estimate, domain, { colour }));
}

/** Rows are {label, cells}. A cell is null, or {value, text, detail, best, thin, tip}. */
function heatMap(columns, rows, labels = 170, narrowest = 96) {
  const [least, most] = extent(rows.map((row) => row.cells.map((cell) => cell?.value)));
  // Values that are nearly equal should look it.
  const shade = scale([Math.min(least, most - Math.abs(most) / 4), most], 0.04, 1);
  function draw(cell) {
    if (cell?.value == null) return h("td.faint", "–");
    const kind = `td.${cell.best ? "best" : ""}.${cell.thin ? "thin" : ""}`;
    const style = { "--heat": shade(cell.value) };
    return h(kind, { style, tip: cell.tip }, h("b", cell.text), h("small", cell.detail));
  }
  function heading(name) {
    const words = name.split(/(?<=[_/:])/).map((word) => [word, h("wbr")]);
    return h("th", { scope: "col", tip: () => tipOf(name) }, h("span.named", painted(colourOf(name)), h("bdi", words)));
  }
  const style = { "--labels": `${labels}px`, "--least": `${narrowest}px`, "min-width": `${narrowest + 4 + 84 * columns.length}px` };
  return h("div.scroll", h("table.heat", { style },
    h("thead", h("tr", h("th"), columns.map(heading))),
    h("tbody", rows.map((row) => h("tr", h("th", { scope: "row" }, row.label), row.cells.map(draw))))));
}

/** Costs that differ more than twentyfold get a logarithmic axis. */
function costAxis(costs, left, right, title) {
  const [least, most] = extent(costs);
  if (least <= 0 || most / least < 20) {
    const marks = ticks([0, most], right - left < 400 ? 2 : 5);
    return { marks, x: scale([0, marks.at(-1)], left, right), title };
  }
  const ends = [Math.log10(least) - 0.2, Math.log10(most) + 0.2];
  const place = scale(ends, left, right);
  const first = Math.ceil(ends[0]);
  const marks = Array.from({ length: Math.floor(ends[1]) - first + 1 }, (_, index) => 10 ** (first + index));
  return { marks, x: (cost) => place(Math.log10(cost)), title: `${title} (logarithmic)` };
}

/** Puts a label on the first side of its point where it covers nothing. With no such side, the tooltip names it. */
function placeLabel(name, [x, y], taken, left, right) {
  const text = [...name].length > 24 ? `${[...name].slice(0, 23).join("")}…` : name;
  const wide = 6.8 * text.length;
  const sides = [[15, 0], [-15 - wide, 0], [8, -16], [8, 16], [-8 - wide, -16], [-8 - wide, 16]];
  const clear = (box) => taken.every((other) =>
    box.x > other.x + other.wide || other.x > box.x + wide || Math.abs(box.y - other.y) > 13);
  const box = sides
    .map(([across, down]) => ({ x: x + across, y: y + down, wide }))
    .find((each) => each.x > left && each.x + wide < right && clear(each));
  if (!box) return null;
  taken.push(box);
  const before = box.x < x;
  return svg("text.label", { x: box.x + (before ? wide : 0), y: box.y + 4, "text-anchor": before && "end" }, text);
}

/** Points are {name, colour, score, cost, policy, rows}. The first ones get the best places for their labels. */
function scatterChart(label, points, thumbs, costTitle) {
  const format = scoreFormat(thumbs);
  return chart(label, 300, (width, tall) => {
    const bottom = tall - 40;
    const marks = ticks(domainOf(points.map((point) => point.score)));
    const { y, left, nodes } = valueAxis(marks, format, width, 8, bottom);
    const costs = costAxis(points.map((point) => point.cost), left + 8, width - 24, costTitle);
    const at = (point) => [costs.x(point.cost), y(point.score.mean)];
    const taken = points.map(at).map(([x, y]) => ({ x: x - 6, y, wide: 12 }));
    const dots = points.map((point) => {
      const [cx, cy] = at(point);
      const { score } = point;
      const rows = [
        [scoreName(thumbs), format(score.mean)], ["Interval", range(score, format)], ["Cost", money(point.cost)],
      ];
      return svg("g", { ...painted(point.colour), tip: () => tipOf(point.name, [...rows, ...point.rows]) },
        bounded(score) && svg("line.reach", { x1: cx, x2: cx, y1: y(score.low), y2: y(score.high) }),
        svg("circle.slot", { cx, cy, r: 8 }),
        point.policy ? svg("path.point", { d: `M${cx} ${cy - 13}l13 13-13 13-13-13z` })
          : svg("circle.point", { cx, cy, r: 6.5 }));
    });
    const centred = (x, y, text) => svg("text", { x, y, "text-anchor": "middle" }, text);
    return [
      nodes,
      costs.marks.map((mark) => centred(costs.x(mark), bottom + 17, money(mark))),
      centred((left + width) / 2, tall - 2, costs.title),
      dots,
      points.map((point) => placeLabel(point.name, at(point), taken, left, width)),
    ];
  });
}
