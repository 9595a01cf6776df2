// Charts over time: curves with bands, stacked shares, and columns.
"use strict";

const FOOT = 22;

/** `marks(x, y, at)` draws the data, where `x` places an index and `at` any time. `rows(index)` gives a tooltip. */
function timeChart({ label, height, times, values, format, marks, rows }) {
  return chart(label, height, (width, tall) => {
    const bottom = tall - FOOT;
    const { y, left, nodes } = valueAxis(ticks(values, tall < 150 ? 2 : 4), format, width, 6, bottom);
    const at = scale([times[0], times.at(-1)], left, width);
    const x = (index) => at(times[index]);
    const even = times.map((_, index) => times[0] + (index * (times.at(-1) - times[0])) / (times.length - 1 || 1));
    const cursor = svg("line.cursor", { y1: 6, y2: bottom });
    function tip(pointerX) {
      const along = pointerX - cursor.ownerSVGElement.getBoundingClientRect().left;
      const distances = times.map((time) => Math.abs(at(time) - along));
      const index = distances.indexOf(Math.min(...distances));
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(index));
      return tipOf(moment(times[index]), rows(index));
    }
    const pad = svg("rect.slot", { width, height: tall, tip });
    return [nodes, timeAxis(even, (index) => at(even[index]), width, tall - 4), marks(x, y, at), cursor, pad];
  });
}

const filled = (values) => values.flatMap((value, index) => (value == null ? [] : [index]));
const trace = (indexes, x, y, values) => indexes.map((index) => `${x(index)},${y(values[index])}`);

function area(kind, indexes, x, y, lower, upper) {
  const points = [...trace(indexes, x, y, upper), ...trace(indexes, x, y, lower).reverse()];
  return svg(`polygon.${kind}`, { points: points.join(" ") });
}

/** Each curve is {name, colour, mean: [], low?: [], high?: []}. `level` is a dashed line to compare them with. */
function curveChart({ label, times, curves, format, height = 220, fromZero = false, level, needs = "results" }) {
  const means = known(curves.map((curve) => curve.mean));
  if (!means.length) return empty("Nothing to draw yet", `A curve appears once there are ${needs} in this stretch.`);
  const [least, most] = extent([means, level?.value, fromZero ? 0 : null]);
  // The wide band of one thin stretch would flatten every curve, so bands may run off the chart.
  const room = Math.max((most - least) / 2, Math.abs(most) / 10);
  const [low, high] = extent([least, most, curves.map((curve) => [curve.low ?? [], curve.high ?? []])]);
  const values = [Math.max(low, least - room), Math.min(high, most + room)];

  function marks(x, y) {
    const bands = curves.map(({ colour, low, high }) =>
      low && svg("g", painted(colour), area("band", filled(low), x, y, low, high)));
    const lines = curves.map(({ colour, mean }) => {
      const last = filled(mean).at(-1);
      return last != null && svg("g", painted(colour),
        svg("polyline.curve", { points: trace(filled(mean), x, y, mean).join(" ") }),
        svg("circle.point", { cx: x(last), cy: y(mean[last]), r: 4 }));
    });
    const across = level && { x1: x(0), x2: x(times.length - 1), y1: y(level.value), y2: y(level.value) };
    const dashed = level && [
      svg("line.curve.dashed", { ...across, ...painted("var(--faint)") }),
      svg("text", { x: across.x2, y: across.y1 + (level.value >= means.at(-1) ? -5 : 13), "text-anchor": "end" },
        level.name),
    ];
    return [bands, dashed, lines];
  }
  const rows = (index) => [
    ...curves.map(({ name, colour, mean, low, high }) => {
      const interval = range({ low: low?.[index], high: high?.[index] }, format);
      return [named(name, colour), [format(mean[index]), interval && h("span.faint", ` (${interval})`)]];
    }),
    level && [named(level.name, "var(--faint)"), format(level.value)],
  ];
  return timeChart({ label, height, times, values, format, marks, rows });
}

/** Layers are {name, share: []}, and sum to 1 at each time. */
function stackChart({ label, times, layers }) {
  const indexes = filled(times.map((_, index) => (layers.some(({ share }) => share[index]) ? index : null)));
  if (indexes.length < 2) return empty("Too early to draw", "This needs tasks at two or more times.");
  function marks(x, y) {
    let lower = times.map(() => 0);
    return layers.map(({ name, share }) => {
      const upper = lower.map((below, index) => below + (share[index] ?? 0));
      const layer = svg("g", painted(colourOf(name)), area("layer", indexes, x, y, lower, upper));
      lower = upper;
      return layer;
    });
  }
  const rows = (index) =>
    layers.toReversed().map(({ name, share }) => share[index] > 0 && [named(name), percent(share[index])]);
  return timeChart({ label, height: 220, times, values: [0, 1], format: percent, marks, rows });
}

/** Parts are {colour, counts: []}, stacked. `pick(index)` is called when a column is clicked. */
function columnChart({ label, times, parts, rows, pick }) {
  return chart(label, 120, (width, tall) => {
    const totals = times.map((_, index) => parts.reduce((sum, { counts }) => sum + counts[index], 0));
    const { y, left, nodes } = valueAxis(ticks([0, Math.max(...totals, 2)], 2), compact, width, 6, tall - FOOT);
    const slot = (width - left) / times.length;
    const thick = Math.min(slot * 0.76, 48);
    const x = (index) => left + (index + 0.5) * slot;
    const columns = times.map((time, index) => {
      let below = 0;
      const pieces = parts.map(({ colour, counts }) => {
        const [foot, top] = [y(below), y((below += counts[index]))];
        const box = { x: x(index) - thick / 2, y: top, width: thick, height: foot - top };
        return svg("rect.column", { ...box, ...painted(colour) });
      });
      const handlers = { tip: () => tipOf(moment(time), rows(index)), onclick: pick && (() => pick(index)) };
      const pad = svg("rect.slot", { x: x(index) - slot / 2, width: slot, height: tall - FOOT });
      return svg(pick ? "g.pick" : "g", handlers, pieces, pad);
    });
    return [nodes, timeAxis(times, x, width, tall - 4), columns];
  });
}
