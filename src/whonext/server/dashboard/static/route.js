// What is on show lives in the address's hash, so that it can be shared, reloaded and gone back to.
"use strict";

const NO_FILTERS = {
  last: null, since: null, until: null, task_type: null, agent: null, search: null, before: null, site: null,
};

const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, each]) => each != null && each !== ""));
const link = (changes) => `#${query({ ...route(), ...changes })}`;
const viewLink = (view, changes) => link({ view, search: null, before: null, episode: null, site: null, ...changes });

function go(changes) {
  location.hash = link(changes);
}

function filters() {
  const { last, since, until, task_type, agent, search, before } = route();
  return { since: last ? Math.floor(Date.now() / 1000 - last) : since, until, task_type, agent, search, before };
}
