// Loads the view that the address names, and keeps it up to date.
"use strict";

const POLL = 2000; // milliseconds
const BEHIND = 10; // seconds of rest, past which the page says that it is behind

// A view is given its root once, and returns the function that draws each load's data.
const VIEWS = new Map([
  ["overview", overviewView],
  ["policy", policyView],
  ["learning", learningView],
  ["decisions", decisionsView],
  ["releases", releasesView],
  ...(report ? [] : [["review", reviewView]]),
  ["site", siteView],
]);
const TABS = [...VIEWS.keys()].filter((view) => view !== "site");

let store = null; // the members, and the head of the log, at the last load that worked
let mounted = null;
let loads = 0;
let loading = false;
let locked = false;
let released = Promise.resolve();

function mount(key, view) {
  if (mounted?.key !== key) mounted = { key, draw: view(byId("main")) };
  return mounted.draw;
}

async function load(isLatest, polled) {
  const listed = await source.members();
  const { view: asked, member: name, last, since, until, task_type: type, agent, site } = route();
  const view = asked || "overview";
  const member = name ? listed.members.find((each) => each.name === name) : listed.members[0];
  if (!isLatest()) return;
  redraw(byId("store"), listed.store);
  showNavigation(TABS, view, listed.members, member);
  if (!VIEWS.has(view)) throw nowhere(`There is no view named “${view}”.`);
  if (!member && listed.members.length) throw nowhere(`There is no team, chooser or ranker named “${name}” here.`);
  const read = { review: loadReview, site: source.site.bind(null, site) }[view] ?? source.view.bind(null, view);
  const data = member && (await read(member.name, { ...filters(), polled }));
  await released;
  if (!isLatest()) return;
  store = listed;
  if (!data?.span && data?.rates !== "pair" && !data?.site) { // a benchmark leaves both before any task
    mount("welcome", (root) => redraw(root, welcome(listed, member)));
    return;
  }
  if (mounted?.member !== member.name) places.clear();
  data.options.agents.forEach((each) => colourOf(each));
  showFilters(data);
  const narrowed = ["review", "site"].includes(view) && [last, since, until, type, agent, site];
  const paired = data.rates === "pair";
  mount(JSON.stringify([view, member.name, narrowed, paired]), paired ? pairsView : VIEWS.get(view))(data);
  mounted.member = member.name;
  refreshTip();
  await showEpisode(polled);
}

function nowhere(message) {
  mounted = null;
  redraw(byId("main"));
  return new Refusal(404, message);
}

function showFailure(error) {
  if (!(error instanceof Refusal)) reportError(error);
  if (error.status === 401) {
    [locked, mounted, store] = [true, null, null];
    showNavigation();
    showConnection("plain", "Locked");
    byId("episode").close();
    redraw(byId("main"), keyForm(refresh));
    byId("main").querySelector("input").focus();
  } else if (error.status === 0) {
    showConnection("bad", "Connection lost");
  } else {
    if (error.status >= 500) showConnection("bad", "Not live");
    // What is on show belongs to another view, or to other filters.
    if (byId("main").hasAttribute("aria-busy")) {
      mounted = null;
      redraw(byId("main"));
    }
    const reset = location.hash && h("a", { href: "#" }, "Back to the overview");
    redraw(byId("notice"), h("p", worded(error.message), " ", reset));
  }
}

/** `polled`: no person asked for it, so it counts against the share of the server's time that pages may take. */
async function refresh(polled = null) {
  const turn = ++loads;
  const isLatest = () => turn === loads;
  [loading, locked] = [true, false];
  try {
    await load(isLatest, polled);
    if (!isLatest()) return;
    redraw(byId("notice"));
    if (report) showConnection("plain", `Report of ${day(report.made)}${report.only && `, only ${report.only}`}`);
    else showConnection("good", "Live");
  } catch (error) {
    if (!isLatest()) return;
    if (store) store.head = null; // so that the next poll tries again
    showFailure(error);
  } finally {
    if (isLatest()) {
      loading = false;
      byId("main").removeAttribute("aria-busy");
    }
  }
}

async function poll() {
  try {
    if (document.hidden || locked || loading) return;
    const { head, rest } = await request("head");
    const stale = head !== store?.head;
    if (store?.head != null) { // after a failure, only a load that works says so
      showConnection(...(stale && rest > BEHIND ? ["plain", "Busy: updating less often"] : ["good", "Live"]));
    }
    if (stale && !loading && !rest) await refresh(true);
  } catch (error) {
    if (store) store.head = null;
    showFailure(error);
  } finally {
    setTimeout(poll, POLL);
  }
}

// Redrawing between a press and its release would swallow the click.
addEventListener("pointerdown", ({ target }) => {
  if (!byId("main").contains(target) || target.closest("select")) return;
  released = new Promise((resolve) => {
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(type, () => setTimeout(resolve), { once: true });
    }
  });
});

addEventListener("hashchange", ({ oldURL, newURL }) => {
  const [before, after] = [oldURL, newURL].map((url) => new URLSearchParams(new URL(url).hash.slice(1)));
  if (["view", "member", "before"].some((key) => before.get(key) !== after.get(key))) scrollTo(0, 0);
  for (const each of [before, after]) each.delete("episode");
  if (String(before) === String(after)) return showEpisode();
  byId("main").setAttribute("aria-busy", "true");
  return refresh();
});

refresh();
if (!report) setTimeout(poll, POLL);
