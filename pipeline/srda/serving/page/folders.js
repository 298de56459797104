// Decide with the user which class each file of a dropped folder belongs to.

import { ask } from "./dialogs.js";
import { el, longList } from "./dom.js";
import { isClutter } from "./files.js";
import { cleanLabel, nearestClass } from "./labels.js";
import { state } from "./state.js";
import { plural, quoted } from "./words.js";

export const foldersOf = (item) => item.path.split("/").slice(0, -1);

// The items with their labels, or undefined if the user backs out. `typed` is a name for them all.
export async function labelByFolder(items, typed) {
  const files = items.filter((item) => !isClutter(item));
  const namings = namingsOf(files, typed);
  const options = namings.map(({ text }) => el("option", text));
  const choice = el("select", { ariaLabel: "Name the classes" }, ...options);
  const labelOf = (item) => cleanLabel(namings[choice.selectedIndex].of(foldersOf(item)) ?? "");
  const plan = longList(el("ul.rows.plan"), 200, JSON.stringify, planRow);
  choice.onchange = () => {
    const counts = new Map();
    for (const label of files.map(labelOf)) counts.set(label, (counts.get(label) ?? 0) + 1);
    plan.show([...counts]);
  };
  choice.onchange();
  const title = `Teach ${plural(files.length, "file")}`;
  if (!(await ask(title, [choice, plan.node], [{ text: "Teach", value: true }]))) return undefined;
  return items.map((item) => ({ ...item, label: labelOf(item) }));
}

// The likeliest first: as on the command line, the first level at which the folders differ.
function namingsOf(files, typed) {
  const paths = files.map(foldersOf);
  const depth = paths.reduce((most, path) => Math.max(most, path.length), 0);
  const levels = Array.from({ length: depth }, (_, level) => {
    const names = [...new Set(paths.map((path) => path[level]).filter(Boolean))];
    const examples = names.slice(0, 3).join(", ") + (names.length > 3 ? ", …" : "");
    return { text: `By folder: ${examples}`, of: (path) => path[level], several: names.length > 1 };
  });
  const first = levels.find((level) => level.several) ?? levels.at(-1);
  const namings = first ? [first, ...levels.filter((level) => level !== first)] : [];
  namings.push({ text: "By the folder that holds each file", of: (path) => path.at(-1) });
  if (typed) namings.push({ text: `All as ${typed}`, of: () => typed });
  return namings;
}

function planRow([label, count]) {
  const known = state.classes.has(label) || state.aliases.has(label);
  const near = !known && label && nearestClass(label);
  let note = known ? "adds to the class" : "a new class";
  if (near) note = `a new class, though there is ${quoted(near)}`;
  if (!label) note = "skipped";
  const name = el("span", el("bdi", label || "In no class's folder"));
  return el("li", name, el(near ? "small.error" : "small", note), plural(count, "file"));
}
