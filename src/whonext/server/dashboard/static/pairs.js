// A shadowed team's Review: a conversation and two replies, blind. The card changes only when the person acts.
"use strict";

const MOST_PASSED = 1000; // skipped ids that fit in a request
const SHORT = 200; // characters; such replies stay side by side on a phone

const ownPairs = new Map(); // by member, the cards rated in this tab, oldest first

/** The system prompt has a pane of its own, so that its passages and the last question are both in view. */
function conversationOf({ turns }) {
  const turn = ({ role, speaker, body }) =>
    h(`section.turn.${role === "user" ? "asks" : ""}`, h("h3", turns.length > 1 ? speaker : "Task"), prose(body));
  const pane = (kind, label, some) => some.length > 0
    && h(`div.pane.${kind}`, { tabindex: 0, role: "group", "aria-label": label }, h("div.stack", some.map(turn)));
  const opening = Math.max(turns.findIndex(({ speaker }) => speaker !== "System"), 0);
  return h("div.conversation", pane("prompt", "The system prompt", turns.slice(0, opening)),
    pane("chat", "The conversation", turns.slice(opening)));
}

function repliesOf({ replies }, written) {
  const reply = ({ title, body, text, answer }) => h("section.reply", h("h3", title),
    prose(written ? [{ tag: "plain", children: [text] }] : body), answer && note("Answer: ", h("bdi", answer)));
  const both = h("div.replies", replies.map(reply));
  const marked = [...both.querySelectorAll("mark")].reduce((sum, mark) => sum + mark.textContent.length, 0);
  both.classList.toggle("unlike", marked > Math.max(both.textContent.length / 2, SHORT));
  both.classList.toggle("short", replies.every(({ text }) => text.length < SHORT));
  return both;
}

function pairsView(root) {
  const [desk, side] = [h("div"), h("div.abreast.tops")];
  const failure = h("p.failure", { role: "alert" });
  const chooser = h("select", { "aria-label": "Site", onchange: ({ target }) => go({ site: target.value }) });
  const { site: only } = route();
  skipped = new Set();
  let data, current, staying, shownAt, written = false, waiting = false;

  const own = () => ownPairs.get(data.member.name) ?? [];
  const busy = () => waiting || !current || performance.now() - shownAt < UNSEEN;

  /** One request at a time, so that no key falls on a card that is about to go. */
  async function alone(work) {
    if (waiting) return;
    waiting = true;
    try {
      await work();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      shownAt = performance.now();
      redraw(failure, refusalOf(error, current ?? {}));
    } finally {
      waiting = false;
    }
  }

  async function fetchCard(asked, polled) {
    const { card, head } = await request(`card?${query({ polled })}`, { member: data.member.name, ...asked });
    return card && { ...card, seen: head };
  }

  /** What the proof asks for changes with each rating, so each card is fetched when it is needed. */
  async function advance(polled) {
    show(await fetchCard({ only, staying, passed: [...skipped].slice(-MOST_PASSED) }, polled));
  }

  function show(item) {
    const moved = item || current;
    [current, shownAt, written, staying] = [item, performance.now(), false, item?.site ?? staying];
    redraw(failure);
    redraw(desk, item ? pairCard(item) : doneCard());
    if (moved) reveal(desk);
  }

  const rate = ({ label, scores }) => busy() || store.read_only || alone(async () => {
    const item = current;
    const steps = item.replies.map(({ step }, at) => ({ step, score: scores[at] }));
    const { head } = await request("rate", { id: item.id, seen: item.seen, steps });
    Object.assign(item, { seen: head, given: label });
    ownPairs.set(data.member.name, [...own().filter(({ id }) => id !== item.id), item].slice(-20));
    skipped.delete(item.id);
    await advance();
    refresh();
  });

  const skip = () => busy() || alone(() => {
    if (!current.given) skipped.add(current.id);
    return advance();
  });

  /** The rating before the one on show, of those given in this tab. */
  const earlier = () => (own().includes(current) ? own()[own().indexOf(current) - 1] : own().at(-1));
  const undo = () => !waiting && earlier() && show(earlier());
  const undoButton = () => keyed("U", "Undo", undo, !earlier());

  const correct = (id) => alone(async () => show((await fetchCard({ id })) ?? current));

  function toggleWritten() {
    if (!current) return;
    written = !written;
    desk.querySelector(".replies").replaceWith(repliesOf(current, written));
    desk.querySelector('[data-key="T"]').setAttribute("aria-pressed", written);
  }

  /** Lets the conversation take as much of the page as it needs. */
  function toggleSpread() {
    const spread = desk.querySelector(".desk")?.classList.toggle("spread");
    desk.querySelector('[data-key="E"]')?.setAttribute("aria-pressed", spread);
  }

  function pairCard(item) {
    const verdict = (each) => keyed(each.key.toUpperCase(), each.label, () => rate(each));
    return h("section.card.review.pairs", { "data-id": item.id },
      h("div.stakes",
        h("div.row.apart",
          h("h2", "Site ", h("bdi", item.site), item.task_type && h("bdi.faint", ` · ${item.task_type}`)), chooser),
        item.progress && h("p", worded(item.progress)), item.terms && note(worded(item.terms))),
      h("div.desk", conversationOf(item), repliesOf(item, false)),
      h("footer.stack.tight",
        h("div.row.apart",
          h("p", h("b", item.question),
            item.given && h("span.soft", ` Rated: ${item.given}. A new rating replaces it.`)),
          h("div.row.keys", keyed("E", "Expand", toggleSpread), keyed("T", "As written", toggleWritten),
            keyed("S", "Skip", skip), undoButton())),
        failure,
        store.read_only ? note("This dashboard is read-only.")
          : h(`div.grades.verdicts.of-${item.verdicts.length}`, item.verdicts.map(verdict))));
  }

  function doneCard() {
    function unskip() {
      skipped.clear();
      alone(advance);
    }
    const [words, again] = emptyQueue(false, unskip, data.stopped ? "Rolled back" : "Nothing to review",
      only ? ["The site ", h("bdi", only), " asks for no ratings now."]
        : "Pairs of replies appear here while a plan is being tested or checked.");
    return h("section.card.review", words, failure, h("div.row.keys", chooser, earlier() && undoButton(), again));
  }

  function drawSide() {
    const row = ({ id, text, given }) => h("button", { onclick: () => correct(id), "data-key": id },
      h("bdi", text), h("span.faint", given));
    const site = ({ name, progress }) =>
      h("p.soft", h("a", { href: link({ site: name }), "data-key": name }, h("bdi", name)), ": ", worded(progress));
    offer(chooser, [["", "Any site"], ...data.sites.map(({ name }) => [name, name])], only);
    chooser.hidden = !only && data.sites.length < 2;
    redraw(side,
      card({ title: "What is still needed" },
        data.sites.map(site), data.needed.map((line) => h("p.soft", worded(line)))),
      data.rated.length > 0 && card({ title: "Already rated", about: "By anyone. Choose one to correct it" },
        h("div.rated.scroll", data.rated.map(row))));
  }

  onReviewKey(desk, (pressed) => {
    const verdict = current?.verdicts.find(({ key }) => key.toUpperCase() === pressed);
    if (verdict) rate(verdict);
    else if (pressed === "S") skip();
    else if (pressed === "U") undo();
    else if (pressed === "T") toggleWritten();
    else if (pressed === "E") toggleSpread();
  });

  redraw(root, h("div.stack.side.unfiltered", desk, side));
  redraw(desk, failure);
  return (loaded) => {
    data = loaded;
    drawSide();
    if (!current) alone(() => advance(loaded.polled));
  };
}
