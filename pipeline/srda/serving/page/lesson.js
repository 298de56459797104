// One lot of files being taught: its progress, and an account of every file.

import { correct, send, undoImages } from "./changes.js";
import { thumbnails } from "./detail.js";
import { ask } from "./dialogs.js";
import { button, el, hint, longList, setText, sync } from "./dom.js";
import { sendAll } from "./files.js";
import { Message } from "./messages.js";
import { refresh, state } from "./state.js";
import { outcomeWords, plural, quoted, tally } from "./words.js";

const PICTURES = 16;
const FINE = ["learned", "known", "moved", "replaced", "queued"];
const KINDS = { known: "already known", overruled: "left in another class" };

export class Lesson {
  #items = []; // each gains an `outcome`
  #queue = [];
  #sending = false;
  #undone = false;
  #drawing = false;
  #message = new Message();
  #bar = el("progress", { ariaLabel: "Progress" });
  #summary = hint({ role: "status" });
  #pictures = el("ul.strip.wrapped");
  #stop = button("Stop", () => this.#abandon());
  #retry = button("Try the failed again", () => this.#resend());
  #move = button("Move them here", () => this.#moveKnown());
  #undo = button("Undo", () =>
    this.#message.undo().finally(() => {
      this.#undo.hidden = !this.#message.undoable;
    }),
  );
  #troubles = accountList();
  #account = accountList();
  #title;
  #metadata;

  constructor(title, metadata) {
    this.#title = title;
    this.#metadata = metadata && JSON.stringify(metadata);
    const buttons = el(".row", this.#stop, this.#retry, this.#move, this.#undo);
    this.node = el(
      "li.panel.lesson",
      el(".row.spread", el("", el("h2", el("bdi", title)), this.#summary), buttons),
      this.#bar,
      this.#pictures,
      this.#troubles.node,
      el("details", el("summary", "Every file"), this.#account.node),
    );
  }

  // An undone lesson takes no more files.
  get open() {
    return !this.#undone;
  }

  add(items) {
    this.#items = this.#items.concat(items);
    for (const item of items.filter((each) => !each.label)) {
      item.outcome = { status: "skipped", reason: "it is in no class's folder" };
    }
    return this.#send(items.filter((item) => item.label));
  }

  async #send(items) {
    for (const item of items) this.#queue.push(item);
    this.#draw();
    if (this.#sending) return;
    this.#sending = true;
    const fail = (item, status, reason) => this.#note([item], [{ status, reason }]);
    try {
      while (this.#queue.length) {
        await sendAll(this.#queue, (form, batch) => this.#teach(form, batch), fail);
      }
    } finally {
      this.#sending = false;
      this.#draw();
    }
    await refresh();
  }

  async #teach(form, batch) {
    const { label } = batch[0];
    const query = { label, partial: true, move: false, metadata: this.#metadata };
    const subject = `${plural(batch.length, "file")} for ${quoted(label)}`;
    this.#follow(batch, await send(subject, "learn", query, form));
  }

  #follow(items, { outcomes, settled }) {
    this.#note(items, outcomes);
    settled.then((final) => this.#note(items, final));
  }

  #note(items, outcomes) {
    for (const [at, item] of items.entries()) item.outcome = outcomes[at];
    this.#draw();
  }

  #with = (status) => this.#items.filter((item) => item.outcome?.status === status);

  #abandon() {
    const left = this.#queue.splice(0);
    this.#note(left, Array(left.length).fill({ status: "failed", reason: "it was stopped" }));
  }

  #resend() {
    const failed = this.#with("failed");
    this.#note(failed, []);
    return this.#send(failed);
  }

  // The server left alone the photographs that it knows under another name. Moving them may empty
  // that class, so the user is shown what it would take.
  async #moveKnown() {
    await refresh();
    const items = this.#with("overruled");
    const rows = [...Map.groupBy(items, (item) => item.outcome.label)].map(([label, own]) => {
      const [count, all] = [
        new Set(own.map((item) => item.outcome.id)).size,
        state.classes.get(label),
      ];
      const what = count >= all ? "all of its images, so the class goes" : `${count} of its ${all}`;
      return el("li", `From ${quoted(label)}: ${what}.`);
    });
    const title = `Move ${plural(items.length, "image")} from other classes?`;
    if (!(await ask(title, [el("ul.rows", ...rows)], [{ text: "Move", value: true }]))) return;
    for (const [label, own] of Map.groupBy(items, (item) => item.label)) {
      this.#follow(own, await correct(own.map(asImage), label));
    }
  }

  // At most once a frame, since a folder may have thousands of files.
  #draw() {
    if (this.#drawing) return;
    this.#drawing = true;
    requestAnimationFrame(() => {
      this.#drawing = false;
      this.#drawNow();
    });
  }

  #drawNow() {
    const done = this.#items.filter((item) => item.outcome);
    const busy = done.length < this.#items.length;
    const counts = tally(done.map(({ outcome }) => KINDS[outcome.status] ?? outcome.status));
    const all = plural(this.#items.length, "file");
    let summary = busy ? `Sending: ${done.length} of ${all} done. ${counts}` : `${all}: ${counts}`;
    if (this.#undone) summary += ". Undone.";
    setText(this.#summary, summary);
    Object.assign(this.#bar, { hidden: !busy, max: this.#items.length });
    if (done.length) this.#bar.value = done.length; // until then it sweeps
    const taught = done.filter(({ outcome }) => ["learned", "moved"].includes(outcome.status));
    const shown = this.#undone ? [] : taught.slice(-PICTURES).map(asImage);
    sync(this.#pictures, shown, JSON.stringify, (image) => thumbnails([image])[0]);
    this.#troubles.show(done.filter(({ outcome }) => !FINE.includes(outcome.status)));
    this.#account.show(done);
    const settled = !busy && !this.#undone && !this.#with("queued").length;
    const undo = settled ? this.#undoOf(taught) : undefined;
    this.#stop.hidden = !busy;
    this.#retry.hidden = busy || this.#undone || !this.#with("failed").length;
    this.#move.hidden = !settled || !this.#with("overruled").length;
    this.#undo.hidden = !undo;
    if (!busy) this.#message.say(`${this.#title}: ${summary}`, { undo, quiet: true });
  }

  #undoOf(items) {
    const outcomes = items.map((item) => item.outcome);
    return undoImages(outcomes, () => {
      this.#undone = true;
      this.#draw();
    });
  }
}

const asImage = ({ path, outcome }) => ({ id: outcome.id, label: outcome.label, source: path });

function accountList() {
  const row = () => {
    const [name, words] = [el("span"), el("small")];
    const update = ({ path, outcome }) => {
      setText(name, path);
      setText(words, outcomeWords(outcome));
      words.className =
        FINE.includes(outcome.status) || outcome.status === "skipped" ? "" : "error";
    };
    return el("li", { update }, name, words);
  };
  return longList(el("ul.rows.account"), 50, (item) => item, row);
}
