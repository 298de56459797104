// Classify: an answer for every file, with the evidence for it.

import { post } from "../api.js";
import { Camera } from "../camera.js";
import { edit, undoImages } from "../changes.js";
import { similarStrip } from "../detail.js";
import { button, el, heading, hint, longList, setText } from "../dom.js";
import { dropZone, sendAll } from "../files.js";
import { labelButton, labelForm } from "../labels.js";
import { heatMap, imageOf } from "../pictures.js";
import { refresh, state } from "../state.js";
import { outcomeWords, percent, plural, sentence } from "../words.js";

const TOP = 3;
const SIMILAR = 4;
const FILTERS = {
  All: () => true,
  "Need a look": ({ answer, inbox }) =>
    inbox || answer?.unknown || answer?.alarm || answer?.accepted === false,
  "No answer": ({ error }) => error,
};

const node = el("section.classify");
const results = []; // newest first: an item, with an `answer` or an `error`
const queue = [];
const bar = el("progress", { hidden: true, ariaLabel: "Progress" });
const summary = hint({ role: "status" });
const cards = longList(el("ul.cards"), 20, (result) => result, card);
const shutter = button("Classify this view", async () => add([await camera.frame()]), "primary");
const camera = new Camera(shutter);
const filters = Object.keys(FILTERS).map((name) => el("button.tab", { type: "button", name }));
const toolbar = el(".row.spread", { hidden: true }, el(".tabs", ...filters), summary);
let filter = "All";
let asked = 0;
let history; // of the model that gave the answers

function draw() {
  const busy = results.length < asked;
  toolbar.hidden = !asked;
  Object.assign(bar, { hidden: !busy, max: asked || 1, value: results.length });
  setText(summary, busy ? `${results.length} of ${plural(asked, "file")} done` : "");
  for (const tab of filters) {
    setText(tab, `${tab.name} ${results.filter(FILTERS[tab.name]).length.toLocaleString()}`);
    tab.ariaPressed = `${tab.name === filter}`;
  }
  cards.show(results.filter(FILTERS[filter]));
}

function show(name) {
  filter = name;
  draw();
}

async function add(items) {
  const idle = results.length === asked;
  asked += items.length;
  for (const item of items) queue.push(item);
  show("All");
  if (!idle) return;
  const note = (found) => {
    results.unshift(...found);
    draw();
  };
  const send = async (form, batch) => {
    const { export: isExport, read_only: readOnly } = state.status;
    const query = { top: TOP, similar: isExport ? 0 : SIMILAR, inbox: !isExport && !readOnly };
    const found = await post("explain", query, form);
    note(batch.map((item, at) => ({ item, ...found[at] })));
  };
  await sendAll(queue, send, (item, _status, error) => note([{ item, error }]));
  await refresh();
}

function card({ item, answer, error, picture, inbox }) {
  const name = el("p.hint.file", el("bdi", item.path));
  if (error) return el("li.panel.failure", name, el("p.error", sentence(error)));
  const bytes = Uint8Array.from(atob(picture), (character) => character.charCodeAt(0));
  const blob = new Blob([bytes]);
  const known = answer && !answer.unknown;
  const waits = el("li.warning", el("a", { href: "#inbox" }, "In the inbox"));
  return el(
    "li.panel.answer",
    el(
      ".pair",
      el("figure", el("span.picture.whole", imageOf(blob, item.path))),
      answer && heatMap(() => blob, answer.label),
    ),
    el(
      ".verdict",
      el("h2", known ? el("bdi", answer.label) : "Unknown"),
      name,
      el("ul.marks", ...(answer ? marks(answer) : []), inbox && waits),
      !known &&
        hint(answer ? "It is like no class. The nearest are:" : "The model has no class yet."),
      el("ul.odds", ...(answer?.top ?? []).map(odds)),
    ),
    answer?.similar.length &&
      el(".evidence", el("h3", "Most similar"), similarStrip(answer.similar)),
    teaching(item, known && answer.label),
  );
}

function marks(answer) {
  const novelty = `${percent(answer.novelty)} of the known images look more familiar than this one`;
  return [
    answer.alarm && el("li.bad", "Alarm"),
    answer.alarm === false && el("li.good", "No alarm"),
    answer.accepted && el("li.good", "Accepted"),
    answer.accepted === false && el("li.warning", "Not sure enough"),
    el("li", { title: novelty }, `Novelty ${percent(answer.novelty)}`),
  ];
}

function odds({ label, probability }) {
  const meter = el("meter", { value: probability, ariaLabel: label });
  return el("li", el("bdi", { title: label }, label), meter, el("span", percent(probability)));
}

function teaching(item, answered) {
  const told = hint({ role: "status" });
  const teachAs = async (label) => {
    const form = new FormData();
    form.append("images", await item.file(), item.path);
    const undoOf = (outcomes) => undoImages(outcomes, () => setText(told, ""));
    const { outcomes, settled } = await edit(item.path, "learn", { label }, form, undoOf);
    const tell = ([outcome]) => setText(told, sentence(outcomeWords(outcome)));
    tell(outcomes);
    settled.then(tell);
  };
  const agree = answered && labelButton("That is right", () => answered, teachAs, "edit");
  return el(".row.teaching", agree, labelForm("Right label", "Teach", teachAs), told);
}

for (const tab of filters) tab.onclick = () => show(tab.name);
node.append(
  heading("Classify", "Each answer comes with where the model looked and the images it has seen."),
  camera.node,
  dropZone(node, "Drop photographs or folders", add, camera.opener),
  toolbar,
  bar,
  cards.node,
);

// Another model may have taken this one's place, and the answers on show are not its own.
function update() {
  if (history === state.status.history || results.length < asked) return;
  history = state.status.history;
  results.length = asked = 0;
  draw();
}

export const classify = { node, update, leave: () => camera.stop() };
