// Questions that must be answered before anything else happens.

import { el } from "./dom.js";

export function openDialog(dialog) {
  document.body.append(dialog);
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();
  return dialog;
}

// Gives the `value` of the choice that is made, or undefined if none is. Enter makes the first
// choice, unless it is dangerous.
export function ask(title, contents, choices) {
  const buttons = choices.map(({ text, danger }, at) => {
    const className = danger ? "primary danger" : at ? "" : "primary";
    return el("button", { className, value: `${at}` }, text);
  });
  const autofocus = choices.some((choice) => choice.danger);
  const cancel = el("button", { type: "button", autofocus }, "Cancel");
  const actions = el(".row.actions", ...buttons, cancel);
  const form = el("form", { method: "dialog" }, el("h2", title), ...contents, actions);
  const dialog = openDialog(el("dialog", { ariaLabel: title }, form));
  cancel.onclick = () => dialog.close();
  // The second half of a double click on what opened the dialog must not answer it.
  form.onclick = (event) => {
    if (event.detail > 1 && buttons.includes(event.target)) event.preventDefault();
  };
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(choices[dialog.returnValue]?.value));
  });
}

export function confirmForGood(title, consequence, text) {
  const contents = [el("p", consequence), el("p.error", "This cannot be undone.")];
  return ask(title, contents, [{ text, value: true, danger: true }]);
}
