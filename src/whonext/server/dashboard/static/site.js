// One call site: who serves it, its template, its history and some pairs, and pinning it or rolling it back.
"use strict";

function pinAction(choices, site) {
  const consequence = h("p.soft");
  const select = h("select", { "aria-label": "Agent to pin it to", onchange: () => explain() },
    choices.map(({ agent }) => h("option", { value: agent }, agent)));
  const explain = () => redraw(consequence, choices[select.selectedIndex].does);
  explain();
  return {
    path: "pin", label: "Pin", title: ["Pin ", h("bdi", site), " to one agent?"], form: [select, consequence],
    more: () => ({ agent: select.value }),
  };
}

function siteActions({ controls, site: { name }, member, head }) {
  if (store.read_only) return null;
  const plain = (path, label, kind) => controls[path]
    && { path, label, kind, title: [`${label} `, h("bdi", name), "?"], consequence: controls[path] };
  return actionButtons({ member: member.name, site: name, seen: head }, [
    controls.pin?.length > 0 && pinAction(controls.pin, name),
    plain("unpin", "Unpin"), plain("resume", "Resume"), plain("rollback", "Roll back", "danger"),
  ]);
}

function standingCard(data) {
  const { site, controls, figures: rows } = data;
  return h("section.card.site",
    h("header", h("div", h("p.faint.small", "Call site"), h("h2.verdict", h("bdi", site.name))), siteActions(data)),
    h("p", standingPill(site), " ", worded(site.evidence)),
    controls.note && h("p.soft", controls.note),
    facts([["Served by", site.served_by], ["Tasks", count(site.tasks)], ["Spent", money(site.spent)],
      ["Saved", site.saved != null && money(site.saved)]], "across"),
    rows.length > 0 && facts(rows, "across"));
}

function templateCard({ template: { messages, missing } }) {
  const varies = () => h("mark", "varies");
  const message = ({ speaker, parts }) => h("section.turn", h("h3", speaker),
    h("div.prose", { dir: "auto" }, parts.map((part) => part ?? varies())));
  const about = messages.length > 0 && "What its requests share. Numbers are left out, and so are names that may vary";
  return card({ title: "Template", about },
    messages.length > 0 && h("div.template.scroll", { tabindex: 0, role: "group", "aria-label": "The template" },
      h("div.stack", messages.map(message))),
    missing && h("p.soft", missing));
}

function examplesCard({ examples, no_examples: why }) {
  const example = ({ card: item, outcome }) => h("article.example", { "data-id": item.id },
    h("h3", outcome), h("div.desk", conversationOf(item), repliesOf(item, false)));
  return card({ title: "Example pairs", about: examples.length > 0 && "The latest that are settled, rated ones first" },
    examples.length > 0 ? examples.map(example) : h("p.soft", why));
}

function siteView(root) {
  const [top, pairs] = [h("div.grid"), h("div.grid")];
  let drawnPairs;
  redraw(root, h("div.stack.side", top, pairs));
  return (data) => {
    redraw(top, data.filtered.any && h("p.faint.small.aside", "Who serves it and its evidence are today's."),
      standingCard(data), h("div.abreast.tops", templateCard(data), historyCard(data)));
    // Drawing the same pairs again would close their folds under the reader.
    const wanted = JSON.stringify([data.examples, data.no_examples]);
    if (wanted !== drawnPairs) redraw(pairs, examplesCard(data));
    drawnPairs = wanted;
  };
}
