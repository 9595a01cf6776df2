// The searchable timeline of episodes.
"use strict";

const TYPING_PAUSE = 250; // milliseconds

const taskOf = (row) => row.text || (row.task_type !== NO_TYPE && row.task_type) || row.id;

function scorePill(score) {
  if (score == null) return h("span.faint", "–");
  return pill(score >= 0.75 ? "good" : score >= 0.4 ? "plain" : "bad", decimal(score));
}

function timelineCard({ timeline, thumbs }) {
  if (!timeline?.times.length) return null;
  const { times, step, tasks, failed, explored, score } = timeline;
  const exploring = explored.map((number, index) => Math.min(number, tasks[index] - failed[index]));
  const parts = [
    { name: "As usual", colour: "var(--other)", counts: tasks.map((all, at) => all - failed[at] - exploring[at]) },
    { name: "Exploring", colour: "var(--accent)", counts: exploring },
    { name: "Failed", colour: "var(--bad)", counts: failed },
  ];
  const rows = (index) => [
    ["Tasks", count(tasks[index])],
    ["Exploring", count(explored[index])],
    ["Failed", count(failed[index])],
    [scoreName(thumbs), scoreFormat(thumbs)(score[index])],
  ];
  const zoom = (index) => go({ last: null, before: null, since: times[index], until: times[index] + step });
  const back = route().since && h("a", { href: link({ since: null, until: null, before: null }) }, "Show all time");
  const about = !report && (back || "Click a column to look closer");
  const aside = legend(parts.map(({ name, colour }) => named(name, colour)));
  return card({ title: "Timeline", about, aside },
    columnChart({ label: "Tasks over time", times, parts, rows, pick: report ? null : zoom }));
}

function episodeTable({ rows, member }) {
  const priced = member.kind === "team";
  const task = (row) =>
    h("a.task", { href: link({ episode: row.id }), dir: "auto", "data-key": `episode ${row.id}` },
      row.run?.name && h("bdi.run-name", row.run.name), row.text || (!row.run?.name && whole(taskOf(row))));
  const marks = (row) => [
    row.run && pill("plain", counted(row.run.calls, "call")),
    row.run?.attempts > 1 && pill("plain", counted(row.run.attempts, "attempt")),
    row.failures > 0 && pill("bad", row.agent ? `${count(row.failures)} failed` : "unanswered"),
    row.explored && pill("accent", "exploring"),
    row.release !== "learned" && pill("plain", row.release),
  ];
  const when = (row) => h("time.faint", { tip: () => tipOf(moment(row.time)) }, `${day(row.time)}, ${clock(row.time)}`);
  const typed = rows.some((row) => ![null, NO_TYPE, taskOf(row)].includes(row.task_type));
  return table([
    { title: "Time (UTC)", kind: "wide-only.unbroken", cell: when },
    { title: "Task", kind: "fills", cell: task },
    typed && { title: "Type", kind: "wide-only.soft", cell: (row) => row.task_type && whole(row.task_type) },
    { title: priced ? "Plan" : NOUNS[member.kind], kind: "plan", cell: (row) => chain(row.plan) },
    { title: "", kind: "wide-only.unbroken", cell: marks },
    priced && figures("Cost", (row) => money(row.cost), "wide-only"),
    figures("Score", (row) => scorePill(row.score)),
  ], rows, (row) => ({ class: "opens", onclick: () => go({ episode: row.id }) }));
}

function episodeList(data) {
  const pager = (label, before) => h("button", { "data-key": label, onclick: () => go({ before }) }, label);
  const further = data.before != null;
  const none = further
    ? empty("No match in this stretch of the log", "A search reads a stretch at a time. Older tasks may match.")
    : empty("No tasks match", "Try other words, or widen the filters.");
  return [
    data.rows.length ? episodeTable(data) : none,
    report ? further && note("The report holds only the latest tasks.")
      : h("div.row", route().before && pager("Newest", null), further && pager("Older", data.before)),
  ];
}

// The search box is made once, so that a live update leaves what is being typed alone.
function decisionsView(root) {
  let pause;
  function oninput() {
    clearTimeout(pause);
    const search = () => box.isConnected && location.replace(link({ search: box.value, before: null }));
    pause = setTimeout(search, TYPING_PAUSE);
  }
  const label = "Search tasks and replies";
  const box = h("input.search", { type: "search", placeholder: label, "aria-label": label, maxlength: 200, oninput });
  const [timeline, list] = [h("div"), h("div.stack")];
  const heading = { title: "Decisions", about: "Newest first", aside: !report && box };
  redraw(root, h("div.grid", timeline, card(heading, list)));
  return (data) => {
    if (document.activeElement !== box) box.value = route().search ?? "";
    redraw(timeline, timelineCard(data));
    redraw(list, episodeList(data));
  };
}
