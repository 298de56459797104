// Classes: a card for each, which opens its gallery.

import { galleryAddress } from "../detail.js";
import { el, empty, heading, longList, setText, whenVisible } from "../dom.js";
import { examplesOf, picture } from "../pictures.js";
import { state } from "../state.js";
import { plural } from "../words.js";

const COVERS = 3;

const search = el("input", {
  type: "search",
  placeholder: "Find a class",
  ariaLabel: "Find a class",
});
const orders = [el("option", "By name"), el("option", "Fewest images first")];
const order = el("select", { ariaLabel: "Order" }, ...orders);
const keyOf = ([label]) => JSON.stringify([label, state.revisions.get(label)]);
const cards = longList(el("ul.covers"), 120, keyOf, card);
const none = empty("No classes", "Teach one, or look for another name.");
const everyImage = el("a.button.ledger", { href: galleryAddress("") }, "All images");

function card([label]) {
  const [cover, count] = [el(".cover.ledger"), el("small.count")];
  const link = el("a", cover, el("strong", { title: label }, el("bdi", label)), count);
  if (!state.status.export) {
    link.href = galleryAddress(label);
    whenVisible(cover, async () => {
      cover.append(...(await examplesOf(label, COVERS)).map((image) => picture(image)));
    });
  }
  return el("li", { update: ([, images]) => setText(count, plural(images, "image")) }, link);
}

function update() {
  const wanted = search.value.trim().toLowerCase();
  const found = [...state.classes].filter(([label]) => label.toLowerCase().includes(wanted));
  if (order.selectedIndex) found.sort(([, a], [, b]) => a - b);
  cards.show(found);
  none.hidden = found.length > 0;
}

search.oninput = order.onchange = update;
const toolbar = el(".row.toolbar", search, order, everyImage);

export const classes = {
  node: el("section", heading("Classes"), toolbar, cards.node, none),
  update,
  leave: () => cards.show([]), // the covers may be removed meanwhile
};
