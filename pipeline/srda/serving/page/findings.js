// The cards of a review: a suspect image, a pair of confused classes, a class that needs more.

import { correct } from "./changes.js";
import { foldClass } from "./class-edits.js";
import { classLink, exampleStrip, showImage, thumbnails } from "./detail.js";
import { button, el, hint, setText, whenVisible } from "./dom.js";
import { labelButton, labelForm } from "./labels.js";
import { picture, similarTo } from "./pictures.js";
import { state } from "./state.js";
import { fileName, outcomeWords, percent, plural, quoted, sentence } from "./words.js";

const EXAMPLES = 4;
const DOUBT = "The log of the odds on the other class: 0 is even, and 5 about 150 to 1";

const side = (title, ...contents) => el(".side", el("h3", ...title), ...contents);
const teachLink = (label) =>
  el("a.button.edit", { href: `#teach/${encodeURIComponent(label)}` }, "Add photographs");

// The images of a class that are most like this one.
function nearest(image, label) {
  const strip = el("ul.strip");
  return whenVisible(strip, async () => {
    strip.append(...thumbnails(await similarTo(image, { label, limit: EXAMPLES })));
  });
}

// A decided card stays where it is, so that the next does not slide under the pointer.
export function suspectCard(image) {
  const { label, likelier, doubt } = image;
  const told = el("p.told", { role: "status", tabIndex: -1 });
  const mark = (text) => {
    setText(told, text);
    node.classList.toggle("decided", Boolean(text));
  };
  const decide = async (to) => {
    const { outcomes, settled } = await correct([image], to, () => mark(""));
    const tell = ([outcome]) =>
      mark(outcome.status === "known" ? "The label is right" : sentence(outcomeWords(outcome)));
    tell(outcomes);
    told.focus({ preventScroll: true });
    settled.then(tell);
  };
  const open = el("button.tile", { type: "button", ariaLabel: fileName(image) }, picture(image));
  open.onclick = () => showImage(image);
  const odds = el("strong", { title: DOUBT }, `Doubt ${doubt.toFixed(1)}`);
  const node = el(
    "li.panel.suspect",
    el("figure", open, el("figcaption", odds, el("bdi", { title: image.source }, fileName(image)))),
    side(
      ["Labelled ", classLink(label)],
      nearest(image, label),
      button("The label is right", () => decide(label), "edit"),
    ),
    side(
      ["Looks like ", classLink(likelier)],
      nearest(image, likelier),
      labelButton("Move it here", () => likelier, decide, "edit primary"),
    ),
    el(
      ".row.others",
      told,
      labelForm("Another class", "Move", decide),
      button("Remove", () => decide(null), "edit danger"),
    ),
  );
  return node;
}

export function confusionCard({ label, mistaken_for: other, images, examples }) {
  const revision = state.revisions.get(label);
  const fold = button(
    `Fold into ${quoted(other)}`,
    async () => node.classList.toggle("decided", Boolean(await foldClass(label, other, revision))),
    "edit",
  );
  const mistaken = examples.slice(0, EXAMPLES).map((id) => ({ id, label, source: "" }));
  const share = `${images.toLocaleString()} of its ${plural(state.classes.get(label) ?? 0, "image")}`;
  const node = el(
    "li.panel.confusion",
    el(
      ".row.spread",
      el("", el("h2", classLink(label), " is taken for ", classLink(other)), hint(share)),
      el(".row", teachLink(label), fold),
    ),
    side(["Mistaken images of ", el("bdi", label)], el("ul.strip", ...thumbnails(mistaken))),
    side(["Images of ", el("bdi", other)], exampleStrip(other, EXAMPLES)),
  );
  return node;
}

export function needCard({ label, images, recall, reason }) {
  const recognised = recall === null ? "" : `, ${percent(recall)} recognised`;
  return el(
    "li.panel.need",
    el(
      "",
      el("h2", classLink(label)),
      hint(plural(images, "image") + recognised),
      el("p", sentence(reason)),
    ),
    exampleStrip(label, EXAMPLES),
    teachLink(label),
  );
}
