// One episode, in a drawer: what was chosen, against what, and what came of it.
"use strict";

const passage = (text) => h("div.text", { dir: "auto", tabindex: 0 }, text);
const section = (title, ...body) => h("section.stack.tight", h("h3", title), body);
const callName = (call) => `${call.tool ?? "no further tool"}${call.worked ? "" : " (failed)"}`;

/** Rows are [label, share, colour]. */
function odds(title, rows) {
  return rows.length > 0 && h("div.stack.tight", note(title), h("div.odds", rows.map(([label, share, colour]) =>
    [label, share == null ? h("span") : shareBar(share, colour)])));
}

function attention(weights, { calls, steps }) {
  const earlier = calls.length ? calls.slice(-weights.length).map(callName) : steps.map((step) => step.agent);
  const rows = weights.map((weight, index) => [clipped(`${index + 1}. ${earlier[index] ?? "step"}`), weight]);
  return odds("Attention to earlier steps", rows);
}

function stepItem(step, episode) {
  const chance = (name, share) => {
    const colour = name === "stop" ? "var(--other)" : colourOf(name);
    return [named(name, colour), share, colour];
  };
  const chances = step.ranking.length
    ? odds("Shown, with each one's chance", step.ranking.map((row) => chance(row.tool, row.chance)))
    : odds("The chance that each had", Object.keys(step.alternatives).length
      ? [[step.agent, step.probability], ...Object.entries(step.alternatives)].map((row) => chance(...row)) : []);
  return h("li.step.stack", painted(colourOf(step.agent)),
    h("div",
      h("div.row", h("b", clipped(step.agent)),
        step.returned && episode.steps.length > 1 && pill("good", "returned"),
        step.verdict && pill("plain", "validator"),
        step.failure && pill("bad", step.failure)),
      h("p.soft", stated(step.why))),
    outcome(step),
    chances,
    attention(step.attention, episode));
}

const shadowItem = (step) => h("li.step.stack", painted(colourOf(step.agent)),
  h("div.row", h("b", clipped(step.agent)), pill("plain", "shadow"), step.failure && pill("bad", step.failure)),
  outcome(step));

function verdictPill(check) {
  if (check == null) return pill("plain", "None could be read");
  return check === 1 ? pill("good", "Pass") : check === 0 ? pill("bad", "Fail") : scorePill(check);
}

function outcome(step) {
  const tokens = step.input_tokens + step.output_tokens > 0;
  return [
    step.text && passage(step.text),
    step.error && h("p.failure", step.error),
    facts([
      ["Answer", step.answer !== step.text && step.answer && h("bdi", step.answer)],
      ["Cost", step.cost > 0 && `${money(step.cost)}${step.estimated ? " (estimated)" : ""}`],
      ["Latency", step.latency > 0 && seconds(step.latency)],
      ["Tokens", tokens && `${count(step.input_tokens)} in, ${count(step.output_tokens)} out`],
      step.verdict ? ["Verdict on the work so far", !step.failure && verdictPill(step.check)]
        : ["Check", step.check != null && decimal(step.check)],
    ], "across"),
    step.reason && step.reason !== step.text && h("div.stack.tight", note("The check's reason"), passage(step.reason)),
  ];
}

function feedbackRow({ agent, source: from, score, used, counts, set_aside: aside }) {
  const scores = typeof score === "object" && score
    ? Object.entries(score).map(([name, value]) => `${name} ${decimal(value)}`).join(", ")
    : decimal(score);
  return [
    [agent && [h("bdi", agent), ", by "], h("bdi", from), " ", aside ? pill("warn", "set aside") : counts && pill("good", "counts")],
    [used && h("span.soft", "used ", h("bdi", callName(used)), " · "), h("b", scores)],
  ];
}

function stateSection({ state }) {
  const rows = Object.entries(state).map(([name, value]) => [clipped(name), h("bdi", `${value}`)]);
  return rows.length > 0 && section("State", facts(rows, "across"));
}

function episodeBody(episode) {
  const neighbour = (label, id) => id && h("a", { href: link({ episode: id }), "data-key": label }, label);
  const stopping = episode.stop_probability > 0 && episode.stop_probability < 1 && !episode.calls.length;
  return [
    facts([
      ["Time", moment(Date.parse(episode.time) / 1000)],
      ["Type", episode.task_type && whole(episode.task_type)],
      ["Served by", episode.release === "learned" ? episode.policy : episode.release],
      ["Cost", episode.cost > 0 && money(episode.cost)],
      ["Supervisor", episode.supervisor_cost > 0 && money(episode.supervisor_cost)],
      ["Judging", episode.judge_cost > 0 && money(episode.judge_cost)],
      ["Shadow calls", episode.shadow_cost > 0 && money(episode.shadow_cost)],
      ["Score", episode.score != null && decimal(episode.score)],
    ], "across"),
    episode.text && section("Task", passage(episode.text)),
    report && !report.text && note("Task text and replies were left out of this report."),
    stateSection(episode),
    episode.calls.length > 0 && section("Tools so far", chain(episode.calls.map(callName))),
    section("Steps", h("ol.steps",
      episode.steps.map((step) => stepItem(step, episode)),
      episode.why_ended && h("li.step.stack", painted("var(--other)"),
        h("div",
          h("b", episode.steps[0]?.ranking.length ? "Done?" : "Stopped"),
          h("p.soft", stated(episode.why_ended),
            stopping && ` Stopping had a ${percent(episode.stop_probability)} chance.`)),
        attention(episode.stop_attention, episode)))),
    section("Feedback", episode.feedback.length ? facts(episode.feedback.map(feedbackRow)) : note("None yet.")),
    episode.shadow_steps.length > 0 && section("In shadow", note("No user saw these replies."),
      h("ol.steps", episode.shadow_steps.map(shadowItem))),
    episode.step_feedback.length > 0 && section("Replies compared", note("These are not the result's score."),
      facts(episode.step_feedback.map(feedbackRow))),
    h("div.row", neighbour("← The step before", episode.after), neighbour("The next step →", episode.next)),
  ];
}

let episodeShown = null;

async function showEpisode(polled) {
  const [drawer, id] = [byId("episode"), route().episode];
  if (!id) return drawer.close();
  const episode = await source.episode(id, polled).catch((error) => ({ failure: error.message }));
  const seen = JSON.stringify([id, episode]);
  // Drawing the same episode again would lose the reader's place in a long reply.
  if (id !== route().episode || (drawer.open && seen === episodeShown)) return;
  const moved = drawer.open && drawer.dataset.id !== id;
  [episodeShown, drawer.dataset.id] = [seen, id];
  const close = h("button", { "data-key": "close", onclick: () => drawer.close() }, "Close ", h("kbd", "Esc"));
  const [title, body] = episode.run ? ["Run", runBody] : ["Episode", episodeBody];
  redraw(drawer, h("div.stack",
    h("div.row.apart", h("div", h("h2", title), h("code.faint", clipped(episode.run?.name ?? id))), close),
    episode.failure ? h("p.failure", worded(episode.failure)) : body(episode)));
  if (!drawer.open) drawer.showModal();
  if (moved) drawer.querySelector(".call")?.scrollIntoView();
}

byId("episode").addEventListener("close", () => route().episode && go({ episode: null }));
byId("episode").addEventListener("click", ({ currentTarget: drawer, target, clientX }) => {
  if (target === drawer && clientX < drawer.getBoundingClientRect().left) drawer.close();
});
