// Rename, fold and delete whole classes. Each edit carries the revision that the user was shown.

import { edit } from "./changes.js";
import { ask, confirmForGood } from "./dialogs.js";
import { hint } from "./dom.js";
import { cleanLabel, labelInput } from "./labels.js";
import { refresh, state } from "./state.js";
import { plural, quoted } from "./words.js";

const imagesIn = (label) => plural(state.classes.get(label) ?? 0, "image");

export async function renameClass(label) {
  const revision = state.revisions.get(label);
  const input = Object.assign(labelInput("New name"), { value: label });
  const contents = [input, hint("The name of another class folds this one into it.")];
  const asking = ask(`Rename ${quoted(label)}`, contents, [{ text: "Rename", value: true }]);
  input.select();
  if (!(await asking) || cleanLabel(input.value) === label) return undefined;
  const to = cleanLabel(input.value);
  await refresh();
  if (state.classes.has(to)) return foldClass(label, to, revision);
  await edit(
    `Rename ${quoted(label)} to ${quoted(to)}`,
    "rename",
    {},
    { label, to, revision, fold: false },
    () => {
      const back = { label: to, to: label, revision: state.revisions.get(to), fold: false };
      return state.classes.has(to) ? () => edit("Undo", "rename", {}, back) : undefined;
    },
  );
  return to;
}

export async function foldClass(label, to, revision = state.revisions.get(label)) {
  const title = `Fold ${quoted(label)} into ${quoted(to)}`;
  const consequence = `Its ${imagesIn(label)} will be mixed with the ${imagesIn(to)} of ${quoted(to)}.`;
  if (!(await confirmForGood(`${title}?`, consequence, "Fold"))) return undefined;
  await edit(title, "rename", {}, { label, to, revision });
  return to;
}

export async function deleteClass(label) {
  const revision = state.revisions.get(label);
  await refresh(); // for the count
  const title = `Delete ${quoted(label)}`;
  const consequence = `Its ${imagesIn(label)} will be erased, with their pictures.`;
  if (!(await confirmForGood(`${title}?`, consequence, "Delete"))) return false;
  await edit(title, "forget", {}, { label, revision });
  return true;
}
