// Rating from the keyboard. The card changes only when the person acts, never because new data came.
"use strict";

const GRADES = [["Wrong", 0], ["Poor", 0.25], ["Partly", 0.5], ["Good", 0.75], ["Right", 1]];
const UNSEEN = 500; // milliseconds in which nobody has read a card that came by itself
const OVERTAKEN = "Rate it again to replace theirs, or skip it to keep theirs.";

let skipped = new Set(); // in the view on show. The server lengthens its queue by as many

const gradeOf = (score) => GRADES.find((each) => each[1] === score)?.[0] ?? decimal(score);
const isLone = (item) => item.blind && item.given == null;
const toolOf = (used) => (used === "<stop>" ? "The chain was done" : used ?? "None of them");

/** Each item keeps the head of the log at which it was read, so that the server can tell who rated it meanwhile. */
const stamped = (items, seen) => items.map((item) => ({ ...item, seen }));

/** After a refusal for another's rating, the next try replaces it. */
function refusalOf(error, item) {
  if (error.status !== 409) return worded(error.message);
  item.seen = null;
  return worded(`${fullStop(error.message)} ${OVERTAKEN}`);
}

/** What stands in for a card once the queue has none left to show. */
function emptyQueue(more, unskip, ...why) {
  const again = skipped.size > 0 && h("button", { onclick: unskip }, "Show the skipped ones again");
  if (more) return [empty("Fetching more…"), null];
  return [again ? empty("Only skipped ones are left", `You skipped ${count(skipped.size)}.`) : empty(...why), again];
}

const rightOrWrong = (verdicts) =>
  verdicts.map(({ key, label, scores: [score] }) => ({ key: key.toUpperCase(), label, sent: { score } }));

/** The ratings on offer for an item, as {key, label, sent}. */
function ratingsFor(item, { rates, lone }) {
  if (isLone(item)) return rightOrWrong(lone);
  if (rates === "score") return GRADES.map(([label, score], at) => ({ key: `${at + 1}`, label, sent: { score } }));
  const tools = item.ranking.slice(0, 9).map((used, index) => ({ key: `${index + 1}`, label: used, sent: { used } }));
  const done = item.calls.length ? [{ key: "D", label: "The chain was done", sent: { used: "<stop>" } }] : [];
  return [...tools, ...done, { key: "0", label: "None of them", sent: { used: null } }];
}

function beliefsFor(heat, item) {
  return heat.rows.find((row) => row.state === item.task_type) ?? heat.rows[0];
}

/** What the policy expects for tasks like the last one rated, and how far that rating moved it. */
function beliefsCard(heat, item, before) {
  const row = item && beliefsFor(heat, item);
  if (!row || heat.value !== "score") return null;
  const earlier = before?.rows.find((each) => each.state === row.state);
  const estimates = row.cells.map((cell) => ({ ...cell, mean: cell.value }));
  const domain = domainOf(estimates);
  const lines = heat.actions.map((name, index) => {
    const moved = estimates[index].mean - (earlier?.cells[before.actions.indexOf(name)]?.value ?? NaN);
    return [
      named(name),
      estimateBar(estimates[index], domain, colourOf(name)),
      h(`span.moved.number.${moved > 0 ? "good" : "bad"}`, Math.abs(moved) >= 0.0005 && signed(fine)(moved)),
    ];
  });
  const state = h("bdi", row.state === "(all)" ? "all tasks" : row.state);
  const about = ["On ", state, before && ", and the change since your last rating"];
  const ratings = ({ cells }) => cells.reduce((sum, cell) => sum + cell.rated, 0);
  const still = earlier && estimates.every(({ mean }, index) => mean === earlier.cells[index]?.value);
  return card({ title: "What it expects", about }, h("div.beliefs", lines),
    note(`From ${counted(ratings(row), "rating")}.`,
      still && " Values are refitted in batches, so one rating may not show at once."));
}

function itemBody(item, rates) {
  const reply = item.reply ?? item.answer;
  return [
    item.text ? section("Task", passage(item.text)) : stateSection(item) || note("The task's text was not kept."),
    item.calls?.length > 0 && section("Tools so far", chain(item.calls)),
    rates === "score" && h("section.stack.tight",
      h("div.row", h("h3", reply == null ? "Chosen" : "Reply"), item.agent && h("span.soft", named(item.agent))),
      reply != null && h("div.text.uncut", asWritten([reply]))),
    facts([
      ["Type", item.text && item.task_type && item.task_type !== NO_TYPE && whole(item.task_type)],
      ["Answer", item.answer && item.answer !== reply && clipped(item.answer)],
      ["The judge gave", item.judged != null && decimal(item.judged)],
      !item.blind && ["Steps", h("a", { href: link({ episode: item.id }), "data-key": "episode" }, "Open the episode")],
    ], "across"),
  ];
}

/** The second click of a double click would fall on the next item. */
const keyed = (key, label, act, disabled) =>
  h("button", { onclick: ({ detail }) => detail < 2 && act(), disabled: disabled && "", "data-key": key },
    h("kbd", key), h("bdi", label));

/** Brings back a card whose top has scrolled away, as it has on a phone when a row below it is tapped. */
function reveal(desk) {
  if (desk.isConnected && desk.getBoundingClientRect().top < 0) desk.scrollIntoView();
}

function onReviewKey(desk, act) {
  window.onkeydown = (event) => {
    const elsewhere = !desk.isConnected || document.querySelector("dialog[open]") || event.target.matches("select");
    if (elsewhere || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!event.repeat) act(event.key.toUpperCase());
    else if (event.key === "Enter") event.preventDefault(); // held down, it would press the focused button again
  };
}

function reviewView(root) {
  const [desk, side] = [h("div.span-8"), h("div.stack.side.span-4")];
  const rated = []; // {item, label}, oldest first
  skipped = new Set();
  let data, current, before, readAt = 0, sending = false;
  const failure = h("p.failure", { role: "alert" });

  const open = () => data.queue.filter(({ id }) => !skipped.has(id) && !said({ id }));

  const said = ({ id }) => rated.find(({ item }) => item.id === id);

  const givenOf = (item) => (data.rates === "tool" ? toolOf(item.used) : gradeOf(item.given));

  function advance() {
    readAt = performance.now() + UNSEEN;
    show(open()[0], true);
    reveal(desk);
  }

  function show(item, fetching) {
    current = item;
    redraw(failure);
    redraw(desk, item ? itemCard(item) : doneCard(fetching));
    drawSide();
    if (item?.cut) complete(item).catch((error) => redraw(failure, worded(error.message)));
  }

  /** The lists hold only the beginning of a long text. */
  async function complete(item) {
    const asked = { ...filters(), skipped: skipped.size, whole: item.id };
    const { queue, rated: given } = await source.view("review", data.member.name, asked);
    const { text, reply, answer } = [...queue, ...given].find(({ id }) => id === item.id) ?? item;
    Object.assign(item, { text, reply, answer, cut: false });
    if (current === item) redraw(desk, itemCard(item));
  }

  async function rate({ label, sent }) {
    if (sending || !current || performance.now() < readAt) return;
    sending = true;
    const [item, heat] = [current, data.heat];
    try {
      item.seen = (await request("rate", { id: item.id, seen: item.seen, ...sent })).head;
      skipped.delete(item.id);
      if (said(item)) rated.splice(rated.indexOf(said(item)), 1);
      rated.push({ item, label });
      before = heat;
      advance();
      refresh();
    } catch (error) {
      readAt = performance.now() + UNSEEN;
      redraw(failure, refusalOf(error, item));
    } finally {
      sending = false;
    }
  }

  function skip() {
    if (sending || !current) return;
    if (!said(current) && current.given == null) skipped.add(current.id);
    advance();
    if (open().length < 2) refresh();
  }

  function reopen(item) {
    if (sending) return;
    readAt = 0;
    show(item);
    reveal(desk);
  }

  const latest = () => rated.at(-1)?.item; // of this tab: the list of those already rated has colleagues' too
  const amend = () => latest() && reopen(latest());
  const amendButton = () => keyed("U", "Undo", amend, !latest());

  function otherTool() {
    const select = h("select", { "aria-label": "Another tool" },
      h("option", { value: "" }, "Another tool…"), data.tools.map((tool) => h("option", { value: tool }, tool)));
    const onclick = () => select.value && rate({ label: select.value, sent: { used: select.value } });
    return [select, h("button", { onclick }, "Use it")];
  }

  function itemCard(item) {
    const again = item.given != null && item !== said(item)?.item ? givenOf(item) : said(item)?.label;
    const title = data.rates === "tool" ? "Which tool was the right one?"
      : item.blind ? "Is this reply right?" : "How good is this result?";
    const about = again ? ["Rated: ", h("bdi", again), ". A new rating replaces it."] : worded(item.reason);
    const buttons = ratingsFor(item, data).map((each) => keyed(each.key, each.label, () => rate(each)));
    return h("section.card.review", { "data-id": item.id },
      h("header", h("div", h("h2.verdict", title), h("p", about))),
      itemBody(item, data.rates),
      store.read_only ? note("This dashboard is read-only.") : h(`div.grades.${data.rates}${isLone(item) ? ".lone" : ""}`, buttons),
      failure,
      h("div.row.keys", keyed("S", "Skip", skip), amendButton(), data.rates === "tool" && otherTool()));
  }

  function doneCard(fetching) {
    function unskip() {
      skipped.clear();
      show(open()[0]);
    }
    const [words, again] = emptyQueue(fetching || data.waiting > skipped.size, unskip, "Nothing to review",
      "Results that a rating could still teach from appear here, the most instructive first.");
    return h("section.card.review", words, h("div.row.keys", latest() && amendButton(), again));
  }

  function drawSide() {
    const last = rated.at(-1);
    const row = (item) => h("button", { onclick: () => reopen(item), "data-key": item.id },
      item.text ? h("bdi", item.text.slice(0, 200)) : whole(taskOf(item)), h("span.faint", givenOf(item)));
    redraw(side,
      card({ title: "Your ratings" }, facts([
        ["Waiting", count(data.waiting)],
        data.sampled > 0 && ["To check the judge", count(data.sampled)],
        ["Rated just now", count(rated.length)],
        ["Skipped", count(skipped.size)],
        last && ["Last rating", clipped(last.label)],
      ])),
      beliefsCard(data.heat, last?.item ?? current, before),
      data.rated.length > 0 && card({ title: "Already rated", about: "Choose one to correct it" },
        h("div.rated.scroll", data.rated.map(row))));
  }

  onReviewKey(desk, (pressed) => {
    const offered = current && !store.read_only ? ratingsFor(current, data) : [];
    const rating = [...offered, ...(offered.length && current.blind ? rightOrWrong(data.lone) : [])]
      .find(({ key }) => key === pressed);
    if (rating) rate(rating);
    else if (pressed === "S") skip();
    else if (pressed === "U") amend();
  });

  redraw(root, h("div.grid.tops", desk, side));
  return (loaded) => {
    data = loaded;
    if (current) drawSide();
    else show(open()[0]);
  };
}

async function loadReview(member, chosen) {
  const review = await source.view("review", member, { ...chosen, skipped: skipped.size });
  if (review.rates === "pair") return { ...review, polled: chosen.polled };
  const { heat } = await source.view("policy", member, { polled: chosen.polled });
  return { ...review, queue: stamped(review.queue, review.head), rated: stamped(review.rated, review.head), heat };
}
