// Where the data comes from: the server, or the JSON inside a report.
"use strict";

const report = byId("report") && JSON.parse(byId("report").textContent);
const KEY = "whonext-key";

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, body) {
  const key = sessionStorage.getItem(KEY);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  const sent = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(`api/${path}`, { ...sent, signal: AbortSignal.timeout(60000) }).catch(() => {
    throw new Refusal(0, "The server can't be reached.");
  });
  if (response.ok) return response.json();
  // A proxy on the way may answer with a page of its own.
  const failure = await response.json().catch(() => null);
  // A client's key is as good as none here, so the page asks for another.
  const status = failure?.error?.code === "operator_key_required" ? 401 : response.status;
  throw new Refusal(status, sentence(failure?.error?.message) ?? `The server answered ${response.status}.`);
}

const serverSource = {
  members: () => request("members"),
  view: (name, member, chosen) => request(`views/${name}?${query({ member, ...chosen })}`),
  site: (site, member, chosen) => request(`site?${query({ site, member, ...chosen })}`),
  episode: (id, polled) => request(`episode?${query({ id, polled })}`),
};

const reportSource = {
  members: async () => ({ members: report.members, read_only: true }),
  view: async (name, member) => report.views[member][name],
  async site(site, member) {
    if (Object.hasOwn(report.sites[member], site)) return report.sites[member][site];
    throw new Refusal(404, "This site is not in the report.");
  },
  async episode(id) {
    if (Object.hasOwn(report.episodes, id)) return report.episodes[id];
    throw new Refusal(404, "This episode is not in the report.");
  },
};

const source = report ? reportSource : serverSource;
