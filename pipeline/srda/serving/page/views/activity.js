// Activity: how the learner is doing, what is queued, and all that was done on this page.

import { queued } from "../changes.js";
import { el, heading, hint, longList, setText, sync } from "../dom.js";
import { learnerWords } from "../frame.js";
import { log } from "../messages.js";
import { state } from "../state.js";
import { percent } from "../words.js";

const figures = el("dl.figures");
const learner = el("h2");
const route = hint();
const row = ({ subject }) => el("li", el("span", subject), el("small", "waits for the learner"));
const waiting = longList(el("ul.rows.queued"), 50, (each) => each.change, row);
const waitingPanel = el(".panel", el("h2", "Queued changes"), waiting.node);

function figure([name]) {
  const number = el("dd");
  const update = ([, value]) => setText(number, value?.toLocaleString() ?? "–");
  return el("", { update }, el("dt", name), number);
}

function update() {
  const { status } = state;
  const { topic, unread } = status.learner;
  const values = {
    Classes: status.classes,
    Images: status.images,
    "Records a second": status.records_per_second,
    // A stopped learner's last word on its lag is out of date.
    Lag: status.learner.state === "stopped" ? unread : status.lag,
    Rejected: status.rejected,
    "Running accuracy": status.scored ? `${percent(status.accuracy)} of ${status.scored}` : null,
    Snapshot: status.serving,
  };
  sync(figures, Object.entries(values), ([name]) => name, figure);
  setText(learner, learnerWords(status));
  const direct = status.read_only
    ? "This server only answers."
    : "This server writes the model itself.";
  setText(route, topic ? `Changes go through ${topic}.` : direct);
  waiting.show([...queued]);
  waitingPanel.hidden = !queued.length;
}

export const activity = {
  node: el(
    "section",
    heading("Activity"),
    el(
      ".cards",
      el(".panel", learner, route, figures),
      waitingPanel,
      el(".panel", el("h2", "Done on this page"), hint("Ctrl+Z undoes the newest."), log),
    ),
  ),
  update,
};
