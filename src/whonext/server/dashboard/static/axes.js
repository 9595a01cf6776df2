// A chart's frame: its size, scales and axes.
"use strict";

const painters = new WeakMap();
const sizes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (!target.isConnected) sizes.unobserve(target);
    else if (contentRect.width) painters.get(target)(contentRect);
  }
  refreshTip();
});

/** Charts are drawn at their real size in pixels, so that their text is the same size on every screen. */
function chart(label, leastHeight, draw) {
  const box = h("div.chart", { role: "img", "aria-label": label, style: { "min-height": `${leastHeight}px` } });
  painters.set(box, ({ width, height }) => box.replaceChildren(svg("svg", { width, height }, draw(width, height))));
  sizes.observe(box);
  return box;
}

const known = (values) => values.flat(Infinity).filter((value) => value != null);
const extent = (values) => [Math.min(...known(values)), Math.max(...known(values))];
const within = (value, low, high) => Math.min(Math.max(value, low), high);

/** Maps [low, high] onto [from, to]. What lies outside is drawn at the edge. */
function scale([low, high], from, to) {
  return (value) => from + (to - from) * (high > low ? within((value - low) / (high - low), 0, 1) : 0.5);
}

/** Round values that take in the whole of [low, high]. */
function ticks([low, high], wanted = 4) {
  if (high - low < 1e-12) [low, high] = [Math.min(low, 0), high > 0 ? high : high + 1];
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough * 0.8);
  const first = Math.floor(low / step + 1e-9);
  return Array.from({ length: Math.ceil(high / step - 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

/** The grid and labels of a value axis. Gives its scale, and the x at which the plot begins. */
function valueAxis(marks, format, width, top, bottom) {
  const left = 10 + 6.6 * Math.max(...marks.map((mark) => format(mark).length));
  const y = scale([marks[0], marks.at(-1)], bottom, top);
  const nodes = marks.map((mark) => [
    svg("line.rule", { x1: left, x2: width, y1: y(mark), y2: y(mark) }),
    svg("text", { x: left - 8, y: y(mark) + 4, "text-anchor": "end" }, format(mark)),
  ]);
  return { y, left, nodes };
}

function timeAxis(times, x, width, y) {
  const wanted = Math.min(times.length, Math.max(2, Math.floor(width / 130)));
  const format = timeTick(times.at(-1) - times[0], wanted);
  const indexes = Array.from({ length: wanted }, (_, at) => Math.round((at * (times.length - 1)) / (wanted - 1 || 1)));
  const labels = indexes.map((index) => format(times[index]));
  return indexes.map((index, at) => {
    const anchor = wanted === 1 ? "middle" : at === 0 ? "start" : at === wanted - 1 ? "end" : "middle";
    return labels[at] !== labels[at - 1] && svg("text", { x: x(index), y, "text-anchor": anchor }, labels[at]);
  });
}
