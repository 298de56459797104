// Inbox: images that the model could not name, in groups that one name labels.

import { get, post } from "../api.js";
import { edit, undoImages } from "../changes.js";
import { confirmForGood } from "../dialogs.js";
import { button, el, empty, heading, hint, longList, newestOnly, setText } from "../dom.js";
import { Grid } from "../grid.js";
import { labelButton, labelForm } from "../labels.js";
import { tell } from "../messages.js";
import { refresh, state } from "../state.js";
import { plural, quoted } from "../words.js";

const groups = longList(el("ul.cards"), 12, (group) => group.images[0].id, card);
const nothing = empty("Nothing waits", "Photographs that Classify cannot name will gather here.");
const regroup = button("The model or the inbox has changed: group again", load, "more");
const advice =
  "The groups that would teach most come first. Untick any image that does not belong.";
const node = el("section", heading("Inbox", advice), regroup, groups.node, nothing);
const loadGroups = newestOnly();
let loaded;

const present = () => `${state.snapshot} ${state.status.inbox}`;

function load() {
  loaded = present();
  regroup.hidden = true;
  return loadGroups(get("inbox"), (found) => {
    groups.show(found);
    nothing.hidden = found.length > 0;
  });
}

function card() {
  const [title, about] = [el("h2"), hint()];
  const seen = new Set();
  let [size, guess] = [0, null];
  const onSelect = () => {
    const ticked = grid.selected.size < size ? `${grid.selected.size} of ` : "";
    setText(title, ticked + plural(size, "image"));
  };
  const grid = new Grid({ where: "inbox", onSelect });
  const withTicked = (action) => async (argument) => {
    const ids = [...grid.selected.keys()];
    if (!ids.length) return tell("tick at least one image", { error: true });
    await action(ids, argument).finally(load);
    // The next group is ready for its name, except on a phone, whose keyboard would hide it.
    if (matchMedia("(hover: hover)").matches && !node.contains(document.activeElement)) {
      node.querySelector("form input")?.focus();
    }
  };
  const name = withTicked(label);
  const form = labelForm("Name of the class", "Label", name, { mayBeNew: true });
  const agree = labelButton("", () => guess, name, "");
  const actions = el(".row.edit", form, agree, button("Dismiss", withTicked(dismiss), "danger"));
  const update = (group) => {
    const ids = new Set(group.images.map((image) => image.id));
    [size, guess] = [ids.size, group.guess];
    grid.show(group.images);
    const left = [...grid.selected.values()].filter((image) => !ids.has(image.id));
    grid.select(left, false);
    grid.select(group.images.filter((image) => !seen.has(image.id)));
    for (const id of ids) seen.add(id);
    setText(about, guess ? `Probably ${quoted(guess)}` : "Looks like a new class");
    setText(agree, `Label as ${quoted(guess)}`);
    agree.hidden = !guess;
  };
  return el("li.panel.group", { update }, el("", title, about), grid.node, actions);
}

function label(ids, name) {
  const restore = async () => {
    await post("inbox/restore", {}, { ids });
    await refresh();
    await load();
  };
  const subject = `${plural(ids.length, "image")} from the inbox`;
  return edit(subject, "inbox/label", {}, { ids, label: name }, (outcomes) =>
    undoImages(outcomes, restore),
  );
}

async function dismiss(ids) {
  const images = plural(ids.length, "image");
  const consequence = "What is ticked will be erased from the inbox, and not learned.";
  if (!(await confirmForGood(`Dismiss ${images}?`, consequence, "Dismiss"))) return;
  await post("inbox/dismiss", {}, { ids });
  tell(`${images} dismissed`);
  await refresh();
}

export const inbox = {
  node,
  enter() {
    nothing.hidden = true;
    return load();
  },
  // Groups that are on show are not shuffled under the user's hands.
  update() {
    if (loaded === present()) return undefined;
    regroup.hidden = !nothing.hidden;
    return nothing.hidden ? undefined : load();
  },
};
