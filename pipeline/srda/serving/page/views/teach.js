// Teach: name a class, and show it photographs from files, folders or the camera.

import { Problem, sleep } from "../api.js";
import { Camera } from "../camera.js";
import { thumbnails } from "../detail.js";
import { el, heading, hint, newestOnly, setText, sync } from "../dom.js";
import { dropZone } from "../files.js";
import { foldersOf, labelByFolder } from "../folders.js";
import { cleanLabel, labelInput, settleLabel } from "../labels.js";
import { Lesson } from "../lesson.js";
import { examplesOf } from "../pictures.js";
import { state } from "../state.js";
import { plural } from "../words.js";

const EXAMPLES = 12;
const FRAME_SECONDS = 0.3;

const node = el("section.teach");
const name = labelInput("Name of the class");
const about = hint();
const examples = el("ul.strip.wrapped.examples");
const lessons = el("ul.cards");
const shutter = el("button.primary", { type: "button" }, "Hold to teach");
const camera = new Camera(shutter);
const loadExamples = newestOnly();
let described; // the class and count that `about` tells of
let settled; // the name that the user has stood by
let shoot; // the camera's lesson, and its label
let holds = 0; // odd while the shutter is held

async function chosenLabel() {
  if (!name.value.trim()) {
    name.focus();
    throw new Problem("name the class first, or drop a folder that has a folder for each class");
  }
  if (name.value !== settled) {
    const label = await settleLabel(name.value, { mayBeNew: true });
    if (label === undefined) return undefined;
    name.value = settled = label;
  }
  return settled;
}

function begin(title, metadata) {
  const lesson = new Lesson(title, metadata);
  lessons.prepend(lesson.node);
  return lesson;
}

async function teachFiles(items) {
  const typed = cleanLabel(name.value);
  const folders = new Set(items.map((item) => foldersOf(item).join("/")));
  let labelled;
  if (folders.size > 1 || (!typed && !folders.has(""))) {
    labelled = await labelByFolder(items, typed);
  } else {
    const label = await chosenLabel();
    labelled = label && items.map((item) => ({ ...item, label }));
  }
  if (!labelled) return;
  const labels = [...new Set(labelled.map((item) => item.label).filter(Boolean))];
  const lesson = begin(labels.length === 1 ? labels[0] : plural(labels.length, "class", "classes"));
  const sending = lesson.add(labelled);
  lesson.node.scrollIntoView({ block: "nearest" });
  await sending;
}

// One frame, and more for as long as the shutter is held.
async function record() {
  const hold = holds;
  const label = await chosenLabel();
  if (label === undefined) return;
  do {
    const frame = await camera.frame();
    if (shoot?.label !== label || !shoot.lesson.open) {
      // Frames of one shoot are nearly copies, so they must not vouch for one another in a review.
      shoot = { label, lesson: begin(label, { group: frame.path }) };
    }
    shoot.lesson.add([{ ...frame, label }]);
    await sleep(FRAME_SECONDS);
  } while (hold % 2 && hold === holds);
}

function hold() {
  if (holds % 2) return undefined;
  holds++;
  return record();
}

function release() {
  holds += holds % 2;
}

shutter.onpointerdown = (event) => (event.button ? undefined : hold());
shutter.onkeydown = (event) => {
  if (![" ", "Enter"].includes(event.key)) return undefined;
  event.preventDefault();
  return event.repeat ? undefined : hold();
};
shutter.onpointerup = shutter.onpointerleave = shutter.onkeyup = shutter.onblur = release;
// A screen reader clicks without pressing.
shutter.onclick = (event) => (event.detail ? undefined : record());
shutter.oncontextmenu = (event) => event.preventDefault(); // a long press on a phone

async function update() {
  const label = cleanLabel(name.value);
  const count = state.classes.get(label);
  if (described === `${count} ${label}`) return;
  described = `${count} ${label}`;
  const advice = "Ten to twenty photographs, from different sides and in different light, do well.";
  if (count) setText(about, `This class has ${plural(count, "image")}.`);
  else setText(about, label ? `A new class. ${advice}` : advice);
  await loadExamples(count ? examplesOf(label, EXAMPLES) : [], (images) =>
    sync(examples, images, JSON.stringify, (image) => thumbnails([image])[0]),
  );
}

name.oninput = update;
node.append(
  heading("Teach", "A class counts in answers as soon as it has a photograph."),
  el(
    ".columns",
    el(
      ".panel",
      el("label.field", el("strong", "Class"), name),
      camera.node,
      dropZone(node, "Drop its photographs, or a folder of classes", teachFiles, camera.opener),
      about,
      examples,
    ),
    lessons,
  ),
);

export const teach = {
  node,
  update,
  enter(label) {
    if (label) name.value = label;
    settled = undefined;
  },
  leave() {
    camera.stop();
    shoot = undefined;
  },
};
