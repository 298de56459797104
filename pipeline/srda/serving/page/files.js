// Take files and whole folders from the user, and send them a batch at a time.

import { Problem } from "./api.js";
import { el } from "./dom.js";

const BATCH_FILES = 16;
const BATCH_BYTES = 16 * 2 ** 20;
const MAX_FILE_BYTES = 128 * 2 ** 20; // the server's limit
const CLUTTER = /(^|\/)(\.[^/]*|__macosx|thumbs\.db|desktop\.ini|@eadir)(\/|$)/i;
let sending = 0;

addEventListener("beforeunload", (event) => {
  if (sending) event.preventDefault();
});
// A file that is dropped beside its target would otherwise replace the page.
document.ondragover = document.ondrop = (event) => event.preventDefault();

// An item is a `path`, and a function that gives its `file`.
export const itemOf = (file) => ({ path: file.webkitRelativePath || file.name, file: () => file });

// What operating systems leave in folders. The folder that was dropped may have any name.
export const isClutter = ({ path }) => CLUTTER.test(path.slice(path.indexOf("/") + 1));

// A target for drops, with buttons for those who cannot drag. All of `area` takes drops too.
export function dropZone(area, prompt, use, ...moreButtons) {
  const chooser = (text, properties) => {
    const input = el("input", { type: "file", multiple: true, hidden: true, ...properties });
    input.onchange = () => {
      const items = [...input.files].map(itemOf);
      input.value = "";
      return use(items);
    };
    return [el("button", { type: "button", onclick: () => input.click() }, text), input];
  };
  const photographs = chooser("Choose photographs", { accept: "image/*,.heic,.heif,.tif,.tiff" });
  const folder = chooser("Choose a folder", { webkitdirectory: true });
  const buttons = el(".row", ...photographs, ...folder, ...moreButtons);
  const zone = el(".drop", el("strong", prompt), buttons);
  area.ondragover = () => zone.classList.add("over");
  area.ondragleave = () => zone.classList.remove("over");
  area.ondrop = async ({ dataTransfer }) => {
    zone.classList.remove("over");
    const dropped = [...dataTransfer.items].filter((each) => each.kind === "file");
    const found = dropped.map((each) => {
      const entry = each.webkitGetAsEntry();
      return entry?.isDirectory ? walk(entry) : [itemOf(each.getAsFile())];
    });
    const items = (await Promise.all(found)).flat();
    if (!items.length) throw new Problem("what was dropped holds no file");
    await use(items);
  };
  return zone;
}

async function walk(entry) {
  const path = entry.fullPath.slice(1);
  if (entry.isFile) return [{ path, file: () => new Promise(entry.file.bind(entry)) }];
  const reader = entry.createReader();
  const children = [];
  try {
    // Each call gives about a hundred, and the last none.
    for (let more = [entry]; more.length; children.push(...more)) {
      more = await new Promise(reader.readEntries.bind(reader));
    }
  } catch (error) {
    return [{ path, file: () => Promise.reject(error) }];
  }
  children.sort((a, b) => a.name.localeCompare(b.name));
  return (await Promise.all(children.map(walk))).flat();
}

// Empty a queue of items, which may grow meanwhile. `send` gets a form and the items in it, all of
// one label. Every other item goes to `fail`, with a status and a reason.
export async function sendAll(queue, send, fail) {
  sending++;
  try {
    while (queue.length) {
      const [form, batch] = await nextBatch(queue, fail);
      try {
        if (batch.length) await send(form, batch);
      } catch (error) {
        if (!(error instanceof Problem)) throw error;
        for (const item of batch) fail(item, "failed", error.message);
      }
    }
  } finally {
    sending--;
  }
}

async function nextBatch(queue, fail) {
  const [form, batch, { label }] = [new FormData(), [], queue[0]];
  const fits = (item) => item && item.label === label && batch.length < BATCH_FILES;
  for (let bytes = 0; fits(queue[0]); ) {
    const item = queue.shift();
    if (isClutter(item)) {
      fail(item, "skipped", "it is a hidden or system file");
      continue;
    }
    try {
      const file = await item.file();
      if (file.size > MAX_FILE_BYTES) {
        fail(item, "refused", `it is past the limit of ${MAX_FILE_BYTES >> 20} MiB`);
      } else if (batch.length && bytes + file.size > BATCH_BYTES) {
        queue.unshift(item);
        break;
      } else {
        // Read now, since a file that cannot be read would fail its whole request.
        form.append("images", new Blob([await file.arrayBuffer()]), item.path);
        batch.push(item);
        bytes += file.size;
      }
    } catch (error) {
      fail(item, "failed", `it cannot be read: ${error.message}`);
    }
  }
  return [form, batch];
}
