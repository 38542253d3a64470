// Building the page. Text only ever becomes text nodes, and the content security policy forbids
// every way of parsing a string as markup.

export const byId = (id) => document.getElementById(id);

// Control characters, and the marks that would let a label pass for other words.
const ACTIVE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

export const inert = (text) =>
  text.replace(ACTIVE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Children may be nodes, text, lists of those, or falsy to be left out. */
export function fill(parent, ...children) {
  const kept = children.flat(Infinity).filter(Boolean);
  parent.replaceChildren(...kept.map((each) => (each instanceof Node ? each : inert(`${each}`))));
  return parent;
}

/** `tag` may name classes, as in "p.hint". */
export function make(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, children);
}

export function button(label, onclick, sort = "") {
  return Object.assign(make("button", label), { type: "button", className: sort, onclick });
}

/** Like `offer`, but a key that has ended is never swapped for another, which might do more. */
export function offerKeys(select, choices, chosen) {
  const gone = chosen && !choices.some(([value]) => value === chosen);
  offer(select, gone ? [[chosen, `${chosen} (gone)`], ...choices] : choices, chosen);
}

/** Keeps the choice if it is still there, and leaves an open list alone if nothing changed. */
export function offer(select, choices, chosen = select.value) {
  const options = choices.map(([value, label]) => new Option(inert(label ?? value), value));
  const same = (option, at) => option.isEqualNode(select.options[at]);
  if (options.length !== select.length || !options.every(same)) fill(select, options);
  if (choices.some(([value]) => value === chosen)) select.value = chosen;
}

/** An event handler that runs one `action` at a time, and says in `problem` why it failed. */
export function attempt(problem, action) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    fill(problem);
    try {
      await action(event);
    } catch (error) {
      fill(problem, error.message);
    } finally {
      busy = false;
    }
  };
}

/** Asks before something that cannot be undone. The safe answer has the focus. */
export function confirmed(question, detail, yes) {
  const dialog = make("dialog");
  const answers = [
    button("Cancel", () => dialog.close()),
    button(yes, () => dialog.close("yes"), "danger"),
  ];
  Object.assign(dialog, { role: "alertdialog", ariaLabel: inert(question) });
  const bar = make("div.bar", make("span.gap"), answers);
  document.body.append(fill(dialog, make("div.stack", make("h2", question), make("p", detail), bar)));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** Redraws `parent` only when `state` differs, so that the keyboard keeps its place. */
export function redraw(parent, state, draw) {
  const now = JSON.stringify(state);
  if (drawn.get(parent) !== now) fill(parent, draw());
  drawn.set(parent, now);
}
const drawn = new WeakMap();

export const when = (instant) => new Date(instant).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
