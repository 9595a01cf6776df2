// The rollout, the running test, their history, and rolling back.
"use strict";

const DIRECTIONS = { forward: "good", neutral: "accent", back: "warn", stopped: "bad" };
// The last of each is the sign of a difference for the better.
const MEASURES = [["score", "Score", fine, 1], ["cost", "Cost a task", money, -1], ["latency", "Latency", seconds, -1]];

/** `about` is the request's body, to which `more` adds what was chosen in the `form`. */
function confirmAction(about, { path, title, form, more, consequence, label, kind = "" }) {
  const dialog = byId("confirm");
  const failure = h("p.failure", { role: "alert" });
  async function onclick({ currentTarget: button }) {
    button.disabled = true;
    try {
      await request(path, { ...about, ...more?.() });
      dialog.close();
      refresh();
    } catch (error) {
      redraw(failure, worded(error.message));
      button.disabled = error.status === 409;
      if (button.disabled) refresh();
    }
  }
  redraw(dialog, h("div.stack", h("h2", title), form, consequence && h("p.soft", worded(consequence)), failure,
    h("div.row", h("button", { onclick: () => dialog.close() }, "Cancel"),
      h(`button.primary.${kind}`, { onclick }, label))));
  dialog.showModal();
}

const actionButtons = (about, actions) => h("div.row", actions.filter(Boolean).map((action) =>
  h(`button.${action.kind ?? ""}`, { "data-key": action.path, onclick: () => confirmAction(about, action) },
    `${action.label}…`)));

function releaseActions({ can, rollback_does: stops, resume_does: resumes, member: { name }, head }) {
  return !store.read_only && actionButtons({ member: name, seen: head }, [
    can.resume && { path: "resume", label: "Resume", title: "Resume the rollout?", consequence: resumes },
    can.rollback && {
      path: "rollback", label: "Roll back", kind: "danger", title: ["Roll back ", h("bdi", name), "?"],
      consequence: stops,
    },
  ]);
}

const standingPill = ({ tone, standing }) => pill(TONES[tone], standing);
const siteName = (name) => h("a", { href: viewLink("site", { site: name }) }, h("bdi", name));
const siteList = (sites) => h("ul.site-list", sites.map((site) =>
  h("li.row.apart", h("span", siteName(site.name), h("span.soft", " · ", h("bdi", site.served_by))),
    standingPill(site))));

const savedCard = ({ question, verdict, evidence }) =>
  card({ title: question }, h("p", h("b", verdict)), h("div.evidence", evidence.map((line) => h("p", worded(line)))));

function stageCard(data) {
  const { rollout, shadow, several, sites, pinned } = data;
  const heading = { title: "Rollout", aside: releaseActions(data) };
  if (several || (!rollout && sites.length)) {
    const [headline, ...lines] = several ?? ["Each site's own page has its releases"];
    return card(heading, h("p.verdict", headline), [...lines, ...pinned].map((line) => h("p.soft", line)), siteList(sites));
  }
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
    pinned.map((line) => h("p.soft", line)), h("ol.stages", stages), sites.length > 1 && siteList(sites));
}

function evidenceCard(title, { evidence, reason }, control, candidate, priced, rates) {
  if (!evidence?.arms) return null;
  const { arms, difference, level, verdict } = evidence;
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
    ], "across"));
}

const pairedCard = ({ lines, figures: rows }) =>
  card({ title: "The plan against the baseline", about: "On the same tasks. Where they agree, nobody has to look" },
    h("div", lines.map((line) => h("p", worded(line)))), facts(rows, "across"));

function historyCard({ history, history_left_out: more, sites = [] }) {
  const known = new Set(sites.map(({ name }) => name));
  const items = history.map(({ title, direction, time, why, site, kind }) =>
    h("li.step", painted(`var(--${DIRECTIONS[direction]})`),
      h("div.row.apart",
        h("span", h("b", h("bdi", title)), (site !== "default" || kind === "pin") && sites.length > 1
          && [" · ", known.has(site) ? siteName(site) : h("bdi", site)]),
        h("time.faint.small", moment(Date.parse(time) / 1000))),
      h("p.soft", worded(sentence(why)))));
  return card({ title: "History" },
    items.length ? h("div.scroll.history", h("ol.steps", items))
      : empty("No changes yet", "Promotions, tests, pins and rollbacks are listed here."),
    leftOut(more, "change"));
}

const releasesView = cardsView((data) => {
  const { rollout, test, member } = data;
  const priced = member.kind === "team";
  const testTitle = test?.reason === "end" ? "The last A/B test" : "A/B test";
  return [
    data.filtered.any && h("p.faint.small.aside", `The stage and the evidence are today's${unfiltered(true)}.`),
    stageCard(data),
    data.saved && savedCard(data.saved),
    test && evidenceCard(testTitle, test, test.control, test.candidate, priced, data.rates.test),
    data.shadow ? pairedCard(data.shadow)
      : rollout && !data.several && evidenceCard("Learned against the baseline", rollout, "Baseline", "Learned", priced,
        data.rates.rollout),
    historyCard(data),
  ];
});
