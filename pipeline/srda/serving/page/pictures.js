// The pictures that the server keeps. An <img> cannot send the token, so they are fetched.

import { get, getPage, imagePath, Problem, request } from "./api.js";
import { el, whenVisible } from "./dom.js";
import { fileName } from "./words.js";

// Red, green, blue and opacity, from cold to hot.
const RAMP = [
  [10, 15, 70, 160],
  [215, 40, 90, 120],
  [255, 225, 40, 140],
];

export function imageOf(blob, alt) {
  const image = el("img", { src: URL.createObjectURL(blob), alt, draggable: false });
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  return image;
}

export const pictureBlob = async (id, where) =>
  (await request(imagePath(id, "picture", where))).blob();

// A frame that fills when it comes into view. If no picture is kept, it shows the file's name.
export function picture(image, where = "images") {
  const name = fileName(image);
  const frame = el("span.picture", { title: image.source || image.id });
  return whenVisible(frame, async () => {
    try {
      frame.append(imageOf(await pictureBlob(image.id, where), name));
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      frame.append(el("span.no-picture", name));
    }
  });
}

// A few of a class's newest images, but for those in `without`. Decoration: a failure shows none.
export async function examplesOf(label, count, without = []) {
  const page = getPage("images", { label, limit: count + without.length });
  const { items } = await page.catch(() => ({ items: [] }));
  return items.filter((image) => !without.includes(image.id)).slice(0, count);
}

// The images most like a learned one. The snapshot that answers may not hold it or the class.
export const similarTo = (image, query) =>
  get(imagePath(image.id, "similar"), query).catch((error) => {
    if (error.status !== 404) throw error;
    return [];
  });

// The picture, lit where the answer came from. It goes away if the backbone has no such map.
export function heatMap(blobOf, label) {
  const frame = el("span.picture.whole");
  const figure = el("figure.heat", frame, el("figcaption", "Where it looked"));
  return whenVisible(figure, async () => {
    try {
      const body = await blobOf();
      const response = await request("heatmap", { label }, { method: "POST", body });
      const overlay = heatCanvas((await response.json()).values);
      frame.append(imageOf(body, "Heat map"), overlay);
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      figure.remove();
    }
  });
}

// A pixel for each cell. The browser smooths it as it stretches it over the picture.
function heatCanvas(rows) {
  const canvas = el("canvas", { width: rows[0].length, height: rows.length });
  const pixels = rows.flat().flatMap((heat) => {
    const [from, to, share] = heat < 0.5 ? [0, 1, 2 * heat] : [1, 2, 2 * heat - 1];
    return RAMP[from].map((value, at) => value + share * (RAMP[to][at] - value));
  });
  const data = new ImageData(new Uint8ClampedArray(pixels), canvas.width);
  canvas.getContext("2d").putImageData(data, 0, 0);
  return canvas;
}
