// What the page knows of the model, kept up to date by asking the server each second.

import { get, Problem, sleep } from "./api.js";

const STATUS_SECONDS = 15;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const listeners = [];
let refreshing = Promise.resolve();

export const state = {
  status: null, // the server's /status; null until it first answers
  failure: null, // why it did not answer the last time
  snapshot: "", // changes whenever the model does
  classes: new Map(), // images by label
  revisions: new Map(), // sent with an edit, so that it is refused if its class has changed
  aliases: new Map(),
};

export const onRefresh = (listener) => listeners.push(listener);

// Refreshes run in turn, so one that is asked for after a change sees that change.
export function refresh() {
  refreshing = refreshing.then(load, load);
  return refreshing;
}

export async function keepRefreshing() {
  for (;;) {
    if (!document.hidden || !state.status) await refresh().catch(reportError);
    await sleep(1);
  }
}

async function load() {
  try {
    const status = await get("status", {}, { signal: AbortSignal.timeout(1000 * STATUS_SECONDS) });
    const snapshot = `${status.history} ${status.version}`;
    if (snapshot !== state.snapshot) {
      // In this order, a revision is never newer than the count beside it.
      const revisions = await getMap("revisions");
      const [classes, aliases] = await Promise.all([getMap("classes"), getMap("aliases")]);
      Object.assign(state, { snapshot, revisions, classes, aliases });
    }
    Object.assign(state, { status, failure: null });
  } catch (error) {
    state.failure = error instanceof Problem ? error : new Problem("the server does not answer");
  }
  for (const listener of listeners) listener();
}

async function getMap(path) {
  return new Map(Object.entries(await get(path)).sort(([a], [b]) => byName(a, b)));
}

// Changes when a class is renamed, folded or deleted, and when another model takes this one's place.
export const classEdits = () => `${state.status.history} ${state.status.edits}`;
