// Figures as people read them. A missing one is a dash, never zero. Times are UTC, as everywhere in whonext.
"use strict";

const orDash = (format) => (value) => (value == null ? "–" : format(value).replace("-", "−"));
const digits = (value, options) => value.toLocaleString("en-US", { signDisplay: "negative", ...options });

const count = orDash((value) => digits(Math.round(value)));
const compact = orDash((value) => digits(value, { notation: "compact", maximumSignificantDigits: 3 }));
const decimal = orDash((value) =>
  Math.abs(value) >= 100 ? compact(value) : digits(value, { minimumFractionDigits: 2, maximumFractionDigits: 2 }),
);
const fine = orDash((value) => digits(value, { minimumFractionDigits: 3, maximumFractionDigits: 3 }));
const percent = orDash((value) => {
  const nearAnEnd = Math.abs(value) < 0.01 || (value > 0.99 && value < 1);
  return digits(value, { style: "percent", maximumFractionDigits: nearAnEnd ? 1 : 0 });
});
/** As the sentences from the server have it: cents, and three significant figures at least. */
const money = orDash((exact) => {
  const value = Math.round(exact * 1e12) / 1e12; // the difference of equal sums is not quite zero
  const places = value ? Math.min(10, Math.max(2, 2 - Math.floor(Math.log10(Math.abs(value))))) : 0;
  return digits(value, {
    style: "currency", currency: "USD", minimumFractionDigits: Math.min(places, 2), maximumFractionDigits: places,
  });
});
const seconds = orDash((value) => {
  const [part, unit] = [[1, "s"], [1e-3, "ms"]].find(([least]) => Math.abs(value) >= least) ?? [1e-6, "µs"];
  const size = value / part;
  return `${digits(size, { maximumFractionDigits: Math.abs(size) < 10 ? 1 : 0 })} ${unit}`;
});

const signed = (format) => (value) => (value > 0 && /[1-9]/.test(format(value)) ? "+" : "") + format(value);
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
/** With a capital. A setting's name, such as daily_cap, keeps its case. */
const sentence = (text) => (!text || /^\S*_/.test(text) ? text : text[0].toUpperCase() + text.slice(1));
const fullStop = (text) => text.replace(/[.\s]+$/, "").replace(/(?<![?!…])$/, ".");
const bounded = (estimate) => estimate?.low != null && estimate.high != null;
const range = (estimate, format) => (bounded(estimate) ? `${format(estimate.low)} to ${format(estimate.high)}` : null);

const utc = (time, options) => new Date(time * 1000).toLocaleString("en-GB", { timeZone: "UTC", ...options });
const day = (time) => utc(time, { day: "numeric", month: "short" });
const clock = (time) => utc(time, { timeStyle: "medium" });
const moment = (time) => `${utc(time, { dateStyle: "medium" })}, ${clock(time)} UTC`;

/** The shortest form that tells apart the ticks of an axis that spans this many seconds. */
function timeTick(span, ticks = 5) {
  if (span > 1.2 * (ticks - 1) * 86400 && span > 2 * 86400) return day;
  if (span > 86400) return (time) => `${day(time)} ${clock(time).slice(0, 5)}`;
  return span > 600 ? (time) => clock(time).slice(0, 5) : clock;
}

/** Ends the caption of figures that the filters in force do not narrow. */
const unfiltered = (filtered) => (filtered ? ", whatever the filters" : "");
