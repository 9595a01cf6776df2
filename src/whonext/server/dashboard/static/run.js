// A run as one timeline, in the drawer. A stretch's calls are listed only once it is opened.
"use strict";

const MOST_BARS = 120;
const unfolded = new Set(); // what the reader has opened, so that a live update leaves it open

const remembering = (key, onOpen) => ({ target }) => {
  unfolded[target.open ? "add" : "delete"](key);
  if (target.open) onOpen?.();
};

/** The cost of each call, or of several to a bar, in the order in which they were made. */
function costStrip(run) {
  const calls = run.attempts.flatMap((attempt) => attempt.stretches
    .flatMap(({ agent, calls: own }) => own.map((call) => ({ ...call, agent })))
    .sort((one, other) => one.number - other.number));
  const size = Math.ceil(calls.length / MOST_BARS);
  const bars = Array.from({ length: Math.ceil(calls.length / size) }, (_, at) => {
    const some = calls.slice(at * size, (at + 1) * size);
    const cost = some.reduce((sum, call) => sum + call.cost, 0);
    return { cost: cost / some.length, agent: some.at(-1).agent, first: some[0].number, last: some.at(-1).number };
  });
  const highest = Math.max(...bars.map((bar) => bar.cost));
  if (calls.length < 2 || !highest) return null;
  const bar = ({ cost, agent, first, last }) => h("i", {
    style: { "--colour": colourOf(agent), height: `${(100 * cost) / highest}%` },
    tip: () => tipOf(`${first === last ? `Call ${first}` : `Calls ${first} to ${last}`}: ${agent}, ${money(cost)} a call`),
  });
  return h("div.stack.tight",
    h("div.row.apart", note(`Cost a call, up to ${money(highest)}`), legend(run.agents.map((name) => named(name)))),
    h("div.strip", { role: "img", "aria-label": "Cost of each call" }, bars.map(bar)));
}

function callTable({ calls }, shown) {
  const number = (call) =>
    h(report ? "span" : "a", { href: !report && link({ episode: call.id }), "data-key": call.id,
      onclick: () => unfolded.add(call.id) }, `${call.number}`);
  const what = (call) => h("span.task", { dir: "auto" },
    call.failure && [pill("bad", call.failure), " "],
    call.sign && call !== calls[0] && [h("span.pill.warn", { tip: () => tipOf(`After ${call.sign}`) }, "kept on"), " "],
    call.reply || h("span.faint", call.waiting ? "calls tools" : "–"));
  return h("div.capped", table([
    { title: "Call", cell: number },
    { title: "Reply", kind: "fills", cell: what },
    figures("Cost", (call) => money(call.cost)),
    figures("Latency", (call) => seconds(call.latency)),
  ], calls, (call) => (call.id === shown ? { "aria-current": "true" } : {})));
}

function stretchItem(stretch, shown) {
  const { agent, thread, calls } = stretch;
  const [key, list] = [`${calls[0].id} ${agent}`, h("div")];
  const fillIn = () => list.hasChildNodes() || list.append(callTable(stretch, shown));
  if (unfolded.has(key)) fillIn();
  const kept = calls.slice(1).filter((call) => call.sign).map((call) => call.sign);
  return h(`li.step.stack.tight.${thread ? "nested" : ""}`, painted(colourOf(agent)),
    h("div",
      h("div.row", h("b", clipped(agent)),
        thread > 0 && pill("plain", `sub-agent ${thread}`),
        stretch.from && h("span.row.faint.small", "took over from", clipped(stretch.from))),
      h("p.soft", stated(stretch.why), kept.length > 0 && ` It was kept on after ${kept.join(", and ")}.`)),
    h("details", { open: unfolded.has(key) && "", ontoggle: remembering(key, fillIn) },
      h("summary.number", { "data-key": key },
        `${counted(calls.length, "call")} · ${money(stretch.cost)} · ${seconds(stretch.latency)}`),
      list));
}

function attemptSection(attempt, title, shown) {
  const spent = `${counted(attempt.calls, "call")} · ${money(attempt.cost)}`;
  const totals = h("span.row.soft.number", spent, scorePill(attempt.score));
  return h("section.stack.tight",
    h("div.row.apart", h("h3", title ?? "Timeline"), title && totals),
    h("ol.steps", attempt.stretches.map((stretch) => stretchItem(stretch, shown))));
}

function runBody(episode) {
  const { run, id } = episode;
  const retried = run.attempts.length > 1;
  return [
    facts([
      ["Began", moment(Date.parse(run.time) / 1000)],
      ["Type", run.task_type && clipped(run.task_type)],
      ["Calls", count(run.calls)],
      ["Total cost", money(run.cost)],
      ["Judging", run.judge_cost > 0 && money(run.judge_cost)],
      ["In calls", run.latency > 0 && seconds(run.latency)],
      ["Score", run.score == null ? "None yet" : decimal(run.score)],
    ], "across"),
    run.text && section("Task", passage(run.text)),
    costStrip(run),
    run.attempts.map((attempt, at) => attemptSection(attempt, retried ? `Attempt ${at + 1}` : null, id)),
    run.waiting && note("Its last reply calls tools, and their results have not come."),
    run.reply && section("Final reply", passage(run.reply)),
    h("details.call", { open: (id !== run.id || unfolded.has(id)) && "", ontoggle: remembering(id) },
      h("summary", { "data-key": "call" }, "Details of the call ", h("code", id)),
      h("div.stack", episodeBody({ ...episode, text: episode.text !== run.text && episode.text }))),
  ];
}
