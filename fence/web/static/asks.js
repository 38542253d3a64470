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

function rowOf({ id, thing, method, args, asker, expires, context, objections, always }) {
  const reason = Object.assign(make("input"), { placeholder: "A reason, if you refuse", ariaLabel: "Reason", maxLength: 500 });
  const answer = (label, action, body, sort) => button(label, attempt(byId("asks-problem"), () => post(action, { id, ...body() })), sort);
  const typed = args.map(({ name, type, value }) => make("li", make("code", name, make("i", `: ${type}`), ` = ${value}`)));
  return fill(
    make("li.stack"),
    make("p", make("code", `${thing}.`, make("b", method), args.length ? "(…)" : "()")),
    make("ul.typed", typed),
    objections.map((each) => make("p", each)),
    always.map((each) => make("p.hint", "“Approve always” would from now on pass ", make("code", each))),
    context && make("p.hint", "That id was last seen as: ", make("code", context)),
    make("p.hint", `For ${asker}. Unanswered, it is refused at ${when(expires)}.`),
    make("div.bar", answer("Approve once", "approve", () => ({}), "primary"), always.length > 0 && answer("Approve always", "approve", () => ({ always: true }), "always"), answer("Refuse", "refuse", () => ({ reason: reason.value }), "danger"), reason),
  );
}
