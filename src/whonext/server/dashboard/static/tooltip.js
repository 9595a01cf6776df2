// One tooltip for the whole page. A node's `tip` is a function of the pointer's x, which returns the content.
"use strict";

const tips = new WeakMap();
let pointer = null;

function showTip(target, x, y) {
  const tip = byId("tip");
  while (target && !tips.has(target)) target = target.parentElement;
  const content = target && tips.get(target)(x);
  tip.togglePopover(Boolean(content));
  if (!content) return;
  tip.replaceChildren(...present([content]));
  const { offsetWidth: width, offsetHeight: height } = tip;
  tip.style.left = `${Math.max(8, x + width + 32 > innerWidth ? x - width - 14 : x + 14)}px`;
  tip.style.top = `${Math.max(8, y + height + 24 > innerHeight ? y - height - 14 : y + 14)}px`;
}

function refreshTip() {
  if (pointer) showTip(document.elementFromPoint(...pointer), ...pointer);
}

function hideTip() {
  pointer = null;
  showTip(null);
}

/** A tooltip's content: a title, and rows of [label, value]. */
function tipOf(title, rows = []) {
  const lines = rows.filter((row) => row && row[1] != null);
  return [
    h("strong", { dir: "auto" }, title),
    lines.map(([label, value]) => h("div.line", h("span.soft", label), h("span.number", value))),
  ];
}

for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, (event) => {
    pointer = [event.clientX, event.clientY];
    refreshTip();
  });
}
addEventListener("focusin", ({ target }) => {
  if (!target.matches(":focus-visible")) return;
  const box = target.getBoundingClientRect();
  pointer = null;
  showTip(target, box.left + box.width / 2, box.bottom - 8);
});
addEventListener("scroll", hideTip, true);
document.documentElement.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && hideTip());
