// Change the model, follow a change that is queued, and take one back.

import { get, Problem, post } from "./api.js";
import { Message, tell } from "./messages.js";
import { classEdits, onRefresh, refresh, state } from "./state.js";
import { fileName, outcomeWords, plural, tally } from "./words.js";

// The changes that wait in a topic, oldest first. They are still followed after a reload.
export const queued = JSON.parse(sessionStorage.queued ?? "[]");
const waiters = new Map();
let following = false;

// Gives each record's `outcomes` for now, and a promise of those that they have `settled` on.
export async function send(subject, path, query, body) {
  const { outcomes, status, change } = await post(path, query, body);
  if (status !== "queued" || !change) return { outcomes, settled: Promise.resolve(outcomes) };
  queued.push({ change, subject, history: state.status.history });
  sessionStorage.queued = JSON.stringify(queued);
  const settled = new Promise((resolve) => waiters.set(change, resolve)).then((read) =>
    // The learner reports only on what was queued, and without ids.
    outcomes.map((each) => (each.status === "queued" ? { ...read.shift(), id: each.id } : each)),
  );
  return { outcomes, settled };
}

onRefresh(async () => {
  if (following || state.failure) return;
  following = true;
  try {
    while (queued.length && (await follow(queued[0]))) {
      queued.shift();
      sessionStorage.queued = JSON.stringify(queued);
    }
  } catch (error) {
    if (!(error instanceof Problem)) throw error; // the notices tell of a server that has gone
  } finally {
    following = false;
  }
});

// Says whether there is no more to learn of the change.
async function follow({ change, subject, history }) {
  let { outcomes } = await get(`changes/${change}`);
  if (!outcomes.length && history === state.status.history) return false;
  if (!outcomes.length) {
    outcomes = [{ status: "lost", reason: "the model was rolled back or replaced" }];
  }
  if (waiters.has(change)) waiters.get(change)(outcomes);
  else tell(describe(subject, outcomes), { error: failed(outcomes) });
  waiters.delete(change);
  return true;
}

const failed = (outcomes) => outcomes.some((each) => each.reason);

function describe(subject, outcomes) {
  const words = outcomes.map(outcomeWords);
  return `${subject}: ${new Set(words).size === 1 ? words[0] : tally(words)}`;
}

// Make a change and tell what became of it, again once the learner has read it. `undoOf` gives
// the function that takes those outcomes back, if one can.
export async function edit(subject, path, query, body, undoOf = () => undefined) {
  const { outcomes, settled } = await send(subject, path, query, body);
  const message = new Message();
  const isQueued = outcomes.some((each) => each.status === "queued");
  if (isQueued) message.say(describe(subject, outcomes));
  const told = settled.then(async (final) => {
    await refresh();
    message.say(describe(subject, final), { error: failed(final), undo: undoOf(final) });
    return final;
  });
  await (isQueued ? refresh() : told);
  return { outcomes, settled: told };
}

// Move images to a class, or out of the model if `label` is null. It is refused if one of them is
// no longer where the user saw it.
export function correct(images, label, afterUndo) {
  const subject = images.length === 1 ? fileName(images[0]) : plural(images.length, "image");
  const body = images.map((image) => ({ id: image.id, label, previous: image.label }));
  return edit(subject, "correct", {}, body, (outcomes) => undoImages(outcomes, afterUndo));
}

// The function that puts images back where they were, or undefined if none went anywhere.
export function undoImages(outcomes, afterUndo) {
  const changed = outcomes.filter((each) => ["learned", "moved", "removed"].includes(each.status));
  if (!changed.length) return undefined;
  // An image that changed twice goes from its last class back to its first.
  const back = new Map();
  for (const { id, label, previous } of changed) {
    const first = back.has(id) ? back.get(id).label : previous;
    back.set(id, { id, label: first ?? null, previous: label ?? null });
  }
  const [edits, subject] = [classEdits(), `Undo, ${plural(back.size, "image")}`];
  return async () => {
    await refresh();
    if (classEdits() !== edits) {
      throw new Problem("it cannot be undone, since classes have been renamed or deleted", 409);
    }
    const { settled } = await edit(subject, "correct", {}, [...back.values()]);
    settled.then(afterUndo);
  };
}
