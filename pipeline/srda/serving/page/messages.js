// Tell what happened. Each message shows for a while, an error until it is closed, and all of them
// stay in the log, with their Undo.

import { $, button, el } from "./dom.js";
import { sentence } from "./words.js";

const SHOWN_SECONDS = 10;
const undoable = [];

export const log = el("ul.rows.log");

export class Message {
  #toast = el("li");
  #row = el("li");
  #time = new Date().toLocaleTimeString();
  #timer;
  #undo;

  // A `quiet` one goes only to the log, since its view shows it too.
  say(text, { error = false, undo, quiet = false } = {}) {
    this.#undo = undo;
    if (undo && !undoable.includes(this)) undoable.push(this);
    const parts = () => [
      el("span", { className: error ? "error" : "" }, sentence(text)),
      ...(undo ? [button("Undo", () => this.undo(), "undo")] : []),
    ];
    this.#row.replaceChildren(el("time", this.#time), ...parts());
    if (!this.#row.parentNode) log.prepend(this.#row);
    if (quiet) return this;
    const close = button("×", () => this.close(), "quiet");
    close.ariaLabel = "Close";
    this.#toast.replaceChildren(...parts(), close);
    if (!this.#toast.parentNode) $("#messages").prepend(this.#toast);
    clearTimeout(this.#timer);
    if (!error) this.#timer = setTimeout(() => this.close(), 1000 * SHOWN_SECONDS);
    return this;
  }

  close() {
    this.#toast.remove();
  }

  get undoable() {
    return Boolean(this.#undo);
  }

  async undo() {
    const undo = this.#undo;
    if (!undo) return;
    this.#undo = undefined;
    try {
      await undo();
    } catch (error) {
      if (error.status !== 409) this.#undo = undo; // it may work later, unless the model has moved on
      throw error;
    } finally {
      if (!this.#undo) {
        undoable.splice(undoable.indexOf(this), 1);
        this.close();
        this.#row.querySelector(".undo")?.remove();
      }
    }
  }
}

export const tell = (text, options) => new Message().say(text, options);

export const undoLast = () => undoable.at(-1)?.undo();
