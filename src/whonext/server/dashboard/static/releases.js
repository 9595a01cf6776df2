// The rollout, the running test, their history, and rolling back.
"use strict";

const CHANGES = {
  start: ["accent", "Started"],
  propose: ["accent", "Plan changed"],
  promote: ["good", "Promoted"],
  cover: ["accent", "Coverage changed"],
  widen: ["warn", "Baseline widened"],
  settle: ["good", "Settled"],
  alert: ["warn", "Alert"],
  rollback: ["bad", "Rolled back"],
  end: ["plain", "Ended"],
};
// The last of each is the sign of a difference for the better.
const MEASURES = [["score", "Score", fine, 1], ["cost", "Cost a task", money, -1], ["latency", "Latency", seconds, -1]];

function confirmAction({ path, member, seen, title, consequence, label, kind }) {
  const dialog = byId("confirm");
  const failure = h("p.failure", { role: "alert" });
  async function onclick({ currentTarget: button }) {
    button.disabled = true;
    try {
      await request(path, { member, seen });
      dialog.close();
      refresh();
    } catch (error) {
      redraw(failure, worded(error.message));
      button.disabled = error.status === 409;
      if (button.disabled) refresh();
    }
  }
  redraw(dialog, h("div.stack", h("h2", title), h("p.soft", worded(consequence)), failure, h("div.row",
    h("button", { onclick: () => dialog.close() }, "Cancel"), h(`button.primary.${kind}`, { onclick }, label))));
  dialog.showModal();
}

function releaseActions({ can, rollback_does: consequence, member: { name }, rollout, head }) {
  if (store.read_only) return null;
  const button = (action) => h(`button.${action.kind}`,
    { "data-key": action.path, onclick: () => confirmAction({ ...action, member: name, seen: head }) }, `${action.label}…`);
  return h("div.row",
    can.resume && button({
      path: "resume", label: "Resume", kind: "", title: "Resume the rollout?",
      consequence: (!rollout.rules.stages[0] ? "Shadowing starts again, "
        : `The learned policy starts again on ${percent(rollout.rules.stages[0])} of the traffic, `)
        + "with no evidence carried over.",
    }),
    can.rollback && button({
      path: "rollback", label: "Roll back", kind: "danger", title: ["Roll back ", h("bdi", name), "?"], consequence,
    }));
}

function stageCard(data) {
  const { rollout, shadow } = data;
  const heading = { title: "Rollout", aside: releaseActions(data) };
  if (!rollout) {
    return card(heading, h("p.verdict", "The learned policy serves everything"), h("p.soft",
      "Set ", h("code", "baseline"), " to what you use today, and it will have to earn its traffic in stages."));
  }
  const { share, stage, control, rules } = rollout;
  const stages = rules.stages.map((each, index) => {
    const state = rollout.reason === "rollback" || index > stage ? "ahead" : index < stage ? "passed" : "now";
    return h(`li.${state}`, { "aria-current": state === "now" && "step" },
      h("b.number", each ? percent(each) : "Shadow"), note(`Stage ${index + 1}`, state !== "ahead" && ` · ${state}`));
  });
  return card(heading,
    shadow ? h("div", h("p.verdict", shadow.headline), shadow.plans.map((line) => h("p.soft", worded(line)))) : h("div",
      h("p.verdict", share ? `The learned policy serves ${percent(share)} of the traffic` : "Rolled back"),
      h("p.soft", "The baseline, ", h("bdi", control), share ? ", serves the rest." : ", serves everything.")),
    h("ol.stages", stages));
}

function evidenceCard(title, { evidence, reason }, control, candidate, priced, rates) {
  if (!evidence?.arms) return null;
  const { arms, difference, level, verdict, saved } = evidence;
  const thumbs = rates && RATES.map(([key, label, format]) =>
    h("div.gap", h("b", label),
      h("div.number", note(clipped(control)), format(rates.control[key])),
      h("div.number", note(clipped(candidate)), format(rates.candidate[key]))));
  const rows = MEASURES.slice(rates ? 1 : 0, priced ? undefined : 1).map(([key, label, format, better]) => {
    const gap = difference[key];
    const proven = bounded(gap) && (gap.low > 0 || gap.high < 0);
    const colour = `var(--${!proven ? "faint" : gap.mean * better > 0 ? "good" : "bad"})`;
    const reach = Math.max(...known([gap.mean, gap.low, gap.high, 0]).map(Math.abs));
    const arm = (name) => [format(arms[name][key].mean), h("p.faint.small.wide-only", range(arms[name][key], format))];
    return h("div.gap",
      h("b", label),
      h("div.number", note(clipped(control)), arm("control")),
      h("div.number", note(clipped(candidate)), arm("candidate")),
      h("div.number.difference",
        h("div.row.apart", h("b", signed(format)(gap.mean)), note(range(gap, signed(format)) ?? "no interval yet")),
        whisker(gap, [-reach, reach], { colour, format: signed(format), zero: true })));
  });
  const rolledBack = reason === "rollback"; // which is its own verdict
  const aside = !rolledBack && pill({ better: "good", worse: "bad" }[verdict] ?? "plain", sentence(verdict));
  const about = `Differences with ${percent(1 - level)} intervals. One that crosses zero proves nothing yet`;
  const rated = ({ rated, tasks }) => `${count(rated)} rated of ${count(tasks)}`;
  return card({ title, about, aside },
    h("p", rolledBack ? "This is the evidence up to the rollback."
      : ["better", "worse"].includes(verdict) ? `${sentence(candidate)} is ${verdict} ${evidence.grounds}.`
        : evidence.summary),
    h("div", thumbs, rows),
    facts([
      [clipped(control), rated(arms.control)],
      [clipped(candidate), rated(arms.candidate)],
      ["Effect size (Cohen's d)", !rates && evidence.cohens_d != null && signed(decimal)(evidence.cohens_d)],
      ["Saved", priced && saved?.mean != null && [money(saved.mean), bounded(saved) && ` (${range(saved, money)})`]],
    ], "across"));
}

const pairedCard = ({ lines, figures: rows }) =>
  card({ title: "The plan against the baseline", about: "On the same tasks. Where they agree, nobody has to look" },
    h("div", lines.map((line) => h("p", worded(line)))), facts(rows, "across"));

function historyCard({ history, history_left_out: more }) {
  const items = history.map(({ reason, kind, time, why, share, control }) => {
    const [tone, label] = CHANGES[reason];
    return h("li.step", painted(tone === "plain" ? "var(--other)" : `var(--${tone})`),
      h("div.row.apart",
        h("b", kind === "test" ? `Test ${label.toLowerCase()}` : label,
          control && share > 0 && ` at ${percent(share)}`),
        h("time.faint.small", moment(Date.parse(time) / 1000))),
      h("p.soft", worded(sentence(why))));
  });
  return card({ title: "History" },
    items.length ? h("ol.steps", items) : empty("No changes yet", "Promotions, tests and rollbacks are listed here."),
    leftOut(more, "change"));
}

const releasesView = cardsView((data) => {
  const { rollout, test, member } = data;
  const priced = member.kind === "team";
  const testTitle = test?.reason === "end" ? "The last A/B test" : "A/B test";
  return [
    data.filtered.any && h("p.faint.small.aside", `The stage and the evidence are today's${unfiltered(true)}.`),
    stageCard(data),
    test && evidenceCard(testTitle, test, test.control, test.candidate, priced, data.rates.test),
    data.shadow ? pairedCard(data.shadow)
      : rollout && evidenceCard("Learned against the baseline", rollout, "Baseline", "Learned", priced,
        data.rates.rollout),
    historyCard(data),
  ];
});
