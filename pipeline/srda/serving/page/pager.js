// Step through a list that the server gives a page at a time.

import { getPage } from "./api.js";
import { el, newestOnly, setText } from "./dom.js";

export class Pager {
  offset = 0;
  #newestOnly = newestOnly();
  #place = el("span.hint", { role: "status" });
  #newer = el("button", { type: "button", onclick: () => this.#turn(-1) }, "Newer");
  #older = el("button", { type: "button", onclick: () => this.#turn(1) }, "Older");
  node = el(".row.pager", this.#newer, this.#place, this.#older);

  constructor(path, limit, queryOf, show) {
    Object.assign(this, { path, limit, queryOf, show });
  }

  load() {
    const { offset, limit } = this;
    const page = getPage(this.path, { ...this.queryOf(), offset, limit });
    return this.#newestOnly(page, ({ items, total }) => {
      if (offset && !items.length) {
        this.offset = Math.max(0, Math.ceil(total / limit) - 1) * limit; // the list has shrunk
        return this.load();
      }
      const [first, last] = [offset + 1, offset + items.length].map((n) => n.toLocaleString());
      setText(this.#place, total ? `${first}–${last} of ${total.toLocaleString()}` : "");
      this.#newer.disabled = !offset;
      this.#older.disabled = offset + limit >= total;
      this.#newer.hidden = this.#older.hidden = total <= limit;
      return this.show(items);
    });
  }

  async #turn(step) {
    this.offset = Math.max(0, this.offset + step * this.limit);
    await this.load();
    scrollTo(0, 0);
  }
}
