// Calls that wait for the owner. They are shown above every view, and never in the chat, where a
// model could draw something like them.

import { post } from "./api.js";
import { attempt, button, byId, fill, make, when } from "./dom.js";
import { follow } from "./live.js";

// A borrower can withdraw one call and send another just as the pointer comes down.
const STEADY_MS = 800;
const rows = new Map();
let steadying = 0;

export function startAsks() {
  follow("asks", {}, draw, (trouble) => trouble && draw([]));
}

function draw(asks) {
  for (const [id, row] of rows) if (!asks.some((ask) => ask.id === id) && rows.delete(id)) row.remove();
  for (const ask of asks) if (!rows.has(ask.id)) byId("waiting").append(rows.set(ask.id, rowOf(ask)).get(ask.id));
  byId("asks").hidden = !asks.length;
  document.title = `${asks.length ? `(${asks.length}) ` : ""}Good Fences`;
  const approvals = byId("waiting").querySelectorAll(".primary, .always");
  for (const each of approvals) each.disabled = true;
  clearTimeout(steadying);
  steadying = setTimeout(() => approvals.forEach((each) => (each.disabled = false)), STEADY_MS);
}

function rowOf({ id, runs, cut, asker, expires, always }) {
  const reason = Object.assign(make("input"), { placeholder: "A reason, if you refuse", ariaLabel: "Reason", maxLength: 500 });
  const answer = (label, action, body, sort) => button(label, attempt(byId("asks-problem"), () => post(action, { id, ...body() })), sort);
  const question = make("div.question", runs.map(runOf));
  const all = button("Show all of it", attempt(byId("asks-problem"), async () => {
    fill(question, (await post("question", { id })).runs.map(runOf));
    all.remove();
  }));
  return fill(
    make("li.stack"),
    question,
    make("p.hint", `For ${asker}. Unanswered, it is refused at ${when(expires)}.`),
    make("div.bar", answer("Approve once", "approve", () => ({}), "primary"), always && answer("Approve always", "approve", () => ({ always: true }), "always"), answer("Refuse", "refuse", () => ({ reason: reason.value }), "danger"), cut && all, reason),
  );
}

/** Another's text stays in a box, however it wraps. The box's edge stands for the terminal's bar. */
function runOf({ kind, text }) {
  if (!["text", "added", "removed"].includes(kind)) return make(`p.q-${kind}`, text);
  return make(`pre.q-${kind}`, `${text.split("\n").map((line) => line[0] + line.slice(2)).join("\n")}\n`);
}
