// Pictures in a grid, of which many can be selected by mouse, finger or keyboard.

import { el, sync } from "./dom.js";
import { picture } from "./pictures.js";
import { fileName } from "./words.js";

export class Grid {
  node = el("ul.grid", { onkeydown: (event) => this.#key(event) });
  selected = new Map(); // images by id
  #images = [];
  #anchor; // the id at which a range begins; its place may change as images come and go
  #options;

  // While nothing is selected a click calls `open`, if there is one. `where` keeps the pictures.
  constructor(options) {
    this.#options = options;
  }

  show(images) {
    this.#images = images;
    const key = (image) => JSON.stringify([image.id, image.label]);
    sync(this.node, images, key, (image) => this.#tile(image));
    // One tile is a stop for Tab, and the arrows lead to the others.
    if (!this.node.querySelector("[tabindex='0']")) this.#tiles()[0]?.setAttribute("tabindex", 0);
    this.#mark();
  }

  select(images, on = true) {
    for (const image of images) {
      if (on) this.selected.set(image.id, image);
      else this.selected.delete(image.id);
    }
    this.#mark();
  }

  selectAll = () => this.select(this.#images);
  clear = () => this.select([...this.selected.values()], false);
  focus = () => this.node.querySelector("[tabindex='0']")?.focus();

  #tiles = () => [...this.node.querySelectorAll(".tile")];

  #tile(image) {
    const { open, where, captionOf } = this.#options;
    const name = fileName(image);
    const toggle = (event) => {
      const placeOf = (id) => this.#images.findIndex((each) => each.id === id);
      const [at, anchor] = [placeOf(image.id), placeOf(this.#anchor)];
      const from = event.shiftKey && anchor >= 0 ? anchor : at;
      const range = this.#images.slice(Math.min(from, at), Math.max(from, at) + 1);
      this.#anchor = image.id;
      this.select(range, !this.selected.has(image.id));
    };
    const tile = el("button.tile", { type: "button", tabIndex: -1, ariaLabel: name });
    tile.append(picture(image, where));
    tile.onclick = (event) => (open && !this.selected.size ? open(image) : toggle(event));
    tile.onkeydown = (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      toggle(event);
    };
    const box = el("input", { type: "checkbox", tabIndex: -1, onclick: toggle });
    box.ariaLabel = `Select ${name}`;
    const caption = captionOf && el("span.caption", el("bdi", captionOf(image)));
    return el("li", tile, el("label.tick.edit", box), caption);
  }

  #mark() {
    for (const [at, item] of [...this.node.children].entries()) {
      const on = this.selected.has(this.#images[at].id);
      item.querySelector("input").checked = on;
      item.querySelector(".tile").ariaPressed = `${on}`;
    }
    this.#options.onSelect();
  }

  #key(event) {
    const tiles = this.#tiles();
    const columns = getComputedStyle(this.node).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const next = step && tiles[tiles.indexOf(event.target) + step];
    if (next) {
      for (const tile of tiles) tile.tabIndex = tile === next ? 0 : -1;
      next.focus();
    } else if (event.key === "a" && (event.ctrlKey || event.metaKey)) this.selectAll();
    else if (event.key === "Escape") this.clear();
    else return;
    event.preventDefault();
  }
}
