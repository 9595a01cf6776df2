// What is shown in place of the views: how to begin, and the request for a key.
"use strict";

const firstRun = (imports, settings) => `${imports}from whonext import Agent, Team

team = Team([
    Agent("small", model="openai:gpt-6-luna"),
    Agent("large", model="openai:gpt-6.2-sol"),
], ${settings})
result = team.run("What is 6 × 7?", task_type="math")
team.feedback(result.id, score=1.0)`;

const inShell = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** A database's URL may hold a password, which the page is never told. */
function welcome({ file, team }, member) {
  const given = member?.kind === "team" ? member.name : team;
  const name = given !== "default" && given;
  const python = firstRun(file ? "" : "import os\n\n",
    `store=${file ? JSON.stringify(file) : 'os.environ["STORE_URL"]'}${name ? `, name=${JSON.stringify(name)}` : ""}`);
  const options = `--store ${file ? inShell(file) : '"$STORE_URL"'}${name ? ` --name ${inShell(name)}` : ""}`;
  const where = file ? "This writes to the store on show" : "Set STORE_URL to the URL of this dashboard's store";
  const way = (title, about, text) => card({ title, about }, command(text));
  return h("div.welcome.stack",
    h("h1", "No tasks yet"),
    h("p.soft", "Run a task and score it.", !report && " This page fills in as soon as one reaches the store."),
    way("Try the demo", "Two small models on your CPU, with no key. It has a store of its own, and says how to open it",
      "whonext demo"),
    way("From Python", where, python),
    way("From the shell", where, `whonext init\nwhonext run ${options} "What is 6 × 7?"`));
}

function keyForm(accept) {
  // A header can't hold other characters.
  const field = h("input", { type: "password", "aria-label": "Key", required: "", pattern: "\\s*[!-~]+\\s*" });
  const refused = sessionStorage.getItem(KEY) !== null;
  sessionStorage.removeItem(KEY);
  function onsubmit(event) {
    event.preventDefault();
    sessionStorage.setItem(KEY, field.value.trim());
    accept();
  }
  return h("form.welcome.stack", { onsubmit },
    h("h1", "This dashboard needs a key"),
    h("p.soft", "Enter the operator's key (WHONEXT_OPERATOR_KEY). It is kept until you close this tab."),
    h("div.row", field, h("button.primary", "Open")),
    refused && h("p.failure", { role: "alert" }, "That key was not accepted."));
}
