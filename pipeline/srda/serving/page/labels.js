// Type a class's name, and catch a slip before it becomes a class.

import { Problem } from "./api.js";
import { ask } from "./dialogs.js";
import { $, button, el, singly, sync } from "./dom.js";
import { onRefresh, refresh, state } from "./state.js";
import { plural, quoted } from "./words.js";

const MAX_LABEL_LENGTH = 256;

onRefresh(() => {
  const option = (value) => el("option", { value });
  sync($("#labels"), [...state.classes.keys()], String, option);
});

// The server's spelling of a name.
export const cleanLabel = (text) => text.normalize("NFC").replaceAll("\u00a0", " ").trim();

export function labelInput(prompt) {
  const input = el("input", { placeholder: prompt, ariaLabel: prompt, required: true });
  input.setAttribute("list", "labels");
  return Object.assign(input, { maxLength: MAX_LABEL_LENGTH, autocapitalize: "off" });
}

// A field and its button. `use` gets the label that the user has settled on.
export function labelForm(prompt, action, use, { mayBeNew = false } = {}) {
  const input = labelInput(prompt);
  const onsubmit = singly(async () => {
    const label = await settleLabel(input.value, { mayBeNew });
    if (label === undefined) return;
    await use(label);
    input.value = "";
  });
  const submit = el("button", { className: mayBeNew ? "primary" : "" }, action);
  return el("form.row.edit", { onsubmit }, input, submit);
}

// A button that offers a class by name. If that has gone meanwhile, it is not made again unasked.
export const labelButton = (text, labelOf, use, className) =>
  button(
    text,
    async () => {
      const label = await settleLabel(labelOf());
      if (label !== undefined) await use(label);
    },
    className,
  );

// The label that was meant, or undefined if the user backs out. Where a name `mayBeNew`, it is
// questioned only if it resembles a class.
export async function settleLabel(text, { mayBeNew = false } = {}) {
  const name = cleanLabel(text);
  if (!name) throw new Problem("name the class first");
  if (!state.classes.has(name)) await refresh();
  if (state.classes.has(name) || state.aliases.has(name)) return state.aliases.get(name) ?? name;
  const near = nearestClass(name);
  if (near === undefined && mayBeNew) return name;
  const make = { text: `Make the class ${quoted(name)}`, value: name };
  const title = `There is no class ${quoted(name)}`;
  if (near === undefined) return ask(title, [], [make]);
  const note = el(
    "p",
    `There is ${quoted(near)}, with ${plural(state.classes.get(near), "image")}.`,
  );
  return ask(title, [note], [{ text: `Use ${quoted(near)}`, value: near }, make]);
}

// A class whose name differs only in case, accents, separators or one slip of the fingers.
export function nearestClass(name) {
  const wanted = bare(name);
  const labels = [...state.classes.keys()];
  return (
    labels.find((label) => bare(label) === wanted) ??
    labels.find((label) => wanted.length > 2 && oneSlipApart(bare(label), wanted))
  );
}

function bare(name) {
  const letters = name.normalize("NFD").replace(/[\p{M}\s_-]/gu, "");
  return letters.toLowerCase();
}

// One letter added, left out or changed, or two swapped.
function oneSlipApart(a, b) {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  const sameAfter = (inA, inB) => a.slice(at + inA) === b.slice(at + inB);
  const swapped = a[at] === b[at + 1] && a[at + 1] === b[at] && sameAfter(2, 2);
  return swapped || sameAfter(1, 1) || sameAfter(1, 0) || sameAfter(0, 1);
}
