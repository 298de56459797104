// The images of one class, or of all: search, select many, and move or remove them.

import { correct } from "../changes.js";
import { deleteClass, renameClass } from "../class-edits.js";
import { galleryAddress, showImage } from "../detail.js";
import { button, el, empty, hint, setText } from "../dom.js";
import { Grid } from "../grid.js";
import { labelForm } from "../labels.js";
import { Pager } from "../pager.js";
import { classEdits, state } from "../state.js";
import { fileName, plural } from "../words.js";

const PAGE = 60;

let label = ""; // empty for every class
let loaded; // the model as it was when the grid was filled

const title = el("bdi");
const count = hint();
const prompt = "Search file names, ids and metadata";
const search = el("input", { type: "search", placeholder: prompt, ariaLabel: prompt });
const captionOf = (image) => (label ? fileName(image) : image.label);
const grid = new Grid({ open: showImage, captionOf, onSelect: showSelection });
const queryOf = () => ({ label: label || undefined, search: search.value.trim() });
const pager = new Pager("images", PAGE, queryOf, (images) => {
  grid.show(images);
  nothing.hidden = images.length > 0;
});
const nothing = empty("No images", "None matches the search.");
const gone = empty("This class is gone", "It was renamed, folded, emptied or deleted.");
const noPictures = hint("This model keeps no pictures, so its images are shown by name.");
const newer = button("Show new images", load, "quiet");
const selected = el("strong", { role: "status" });
const remove = button("Remove", () => move(null), "danger");
const selection = el(
  ".row.selection.edit",
  selected,
  labelForm("Another class", "Move", move),
  remove,
  button("Clear", grid.clear, "quiet"),
);
const addMore = el("a.button", "Add photographs");
const actions = el(
  ".row.edit",
  addMore,
  button("Rename", async () => {
    const to = await renameClass(label);
    if (state.classes.has(to) && !state.classes.has(label)) location.replace(galleryAddress(to));
  }),
  button(
    "Delete",
    async () => {
      if ((await deleteClass(label)) && !state.classes.has(label)) location.replace("#classes");
    },
    "danger",
  ),
);
const toolbar = el(".row.toolbar", search, newer, button("Select all", grid.selectAll, "edit"));
const body = el("", toolbar, noPictures, selection, grid.node, nothing, pager.node);

function showSelection() {
  selection.hidden = !grid.selected.size;
  setText(selected, `${grid.selected.size.toLocaleString()} selected`);
}

async function move(to) {
  if (!grid.selected.size) return;
  await correct([...grid.selected.values()], to, load);
  grid.clear();
  await load();
  grid.focus();
}

const exists = () => !label || state.classes.has(label);
const size = () => (label ? (state.classes.get(label) ?? 0) : state.status.images);

async function load() {
  loaded = { size: size(), edits: classEdits(), snapshot: state.snapshot };
  newer.hidden = true;
  if (!exists()) return;
  await pager.load().catch((error) => {
    if (error.status !== 404) throw error; // the next update says that the class is gone
  });
}

// Images that arrive would push the others from under the pointer, so they wait to be asked for.
// Those that leave go at once.
async function update() {
  gone.hidden = exists();
  body.hidden = !exists();
  actions.hidden = !label || !exists();
  noPictures.hidden = state.status.pictures;
  setText(count, plural(size(), "image"));
  const replaced = loaded && loaded.edits !== classEdits();
  if (replaced || !exists()) grid.clear();
  if (!loaded || replaced || !loaded.size) return loaded?.snapshot === state.snapshot || load();
  newer.hidden = size() <= loaded.size;
  if (newer.hidden && loaded.snapshot !== state.snapshot) await load();
}

search.oninput = () => {
  pager.offset = 0;
  return load();
};
grid.node.addEventListener("keydown", ({ key }) => {
  if (!grid.selected.size || !selection.checkVisibility()) return;
  if (key === "Delete" || key === "Backspace") remove.click();
  if (key === "m") setTimeout(() => selection.querySelector("input").focus());
});

export const gallery = {
  node: el(
    "section.gallery",
    el("a.back", { href: "#classes" }, "‹ Classes"),
    el(".row.spread.heading", el("", el("h1", title), count), actions),
    gone,
    body,
  ),
  update,
  enter(name) {
    [label, loaded, search.value, pager.offset] = [name, undefined, "", 0];
    setText(title, label || "All images");
    addMore.href = `#teach/${encodeURIComponent(label)}`;
    nothing.hidden = true;
    grid.clear();
    grid.show([]);
  },
};
