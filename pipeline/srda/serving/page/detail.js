// One learned image up close, with its fields and the images most like it.

import { correct } from "./changes.js";
import { openDialog } from "./dialogs.js";
import { button, el, whenVisible } from "./dom.js";
import { labelForm } from "./labels.js";
import { examplesOf, heatMap, picture, pictureBlob, similarTo } from "./pictures.js";
import { fileName } from "./words.js";

const SIMILAR = 6;

export const galleryAddress = (label) => `#classes/${encodeURIComponent(label)}`;
export const classLink = (label) => el("a", { href: galleryAddress(label) }, el("bdi", label));

// Small pictures in a row, each of which opens its image.
export const thumbnails = (images, captionOf = () => "") =>
  images.map((image) => {
    const open = el("button.tile", { type: "button", ariaLabel: fileName(image) }, picture(image));
    open.onclick = () => showImage(image);
    return el("li", open, captionOf(image));
  });

export function similarStrip(images) {
  const caption = ({ label, similarity }) => {
    const score = el("small.score", { title: "Cosine similarity" }, similarity.toFixed(2));
    return el("span.caption", { title: label }, el("bdi", label), score);
  };
  return el("ul.strip", ...thumbnails(images, caption));
}

export function exampleStrip(label, count, without) {
  const strip = el("ul.strip");
  return whenVisible(strip, async () => {
    strip.append(...thumbnails(await examplesOf(label, count, without)));
  });
}

export async function showImage(image) {
  document.querySelector("dialog.detail")?.close();
  const change = async (label) => {
    await correct([image], label);
    dialog.close();
  };
  const fields = [
    ["Class", classLink(image.label)],
    ["Source", image.source || "none"],
    ["Id", image.id],
    ...Object.entries(image.metadata ?? {}),
  ];
  const whole = picture(image);
  whole.classList.add("whole");
  const close = button("Close", () => dialog.close());
  const dialog = el(
    "dialog.detail",
    { ariaLabel: fileName(image) },
    el(".row.spread", el("h2", fileName(image)), close),
    el(
      ".pair",
      el("figure", whole),
      heatMap(() => pictureBlob(image.id), image.label),
    ),
    el("dl.fields", ...fields.flatMap(([name, value]) => [el("dt", name), el("dd", value)])),
    el(
      ".row.edit",
      labelForm("Another class", "Move", change),
      button("Remove", () => change(null), "danger"),
    ),
  );
  dialog.querySelector("a").onclick = () => dialog.close();
  openDialog(dialog);
  const similar = await similarTo(image, { limit: SIMILAR });
  if (similar.length) dialog.append(el("h3", "Most similar"), similarStrip(similar));
}
