// Numbers and outcomes as people read them.

export const percent = (share) => `${(100 * share).toFixed(0)}\u00a0%`;

export const plural = (count, noun, nouns = `${noun}s`) =>
  `${count.toLocaleString()} ${count === 1 ? noun : nouns}`;

// The isolates keep a right-to-left name from reordering the sentence around it.
export const quoted = (name) => `“\u2068${name}\u2069”`;

export const fileName = ({ source, id }) => source.split("/").pop() || id;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function outcomeWords({ status, label, previous, reason }) {
  const words = {
    learned: `learned as ${quoted(label)}`,
    known: label ? `already in ${quoted(label)}` : "already out of the model",
    moved: `moved from ${quoted(previous)} to ${quoted(label)}`,
    replaced: "replaced",
    removed: `removed from ${quoted(previous)}`,
    applied: "done",
    queued: "queued, not applied yet",
  };
  return words[status] ?? `${status}: ${reason}`;
}

// How many there are of each: "12 learned, 1 refused".
export function tally(kinds) {
  const counts = new Map();
  for (const kind of kinds) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return [...counts].map(([kind, count]) => `${count.toLocaleString()} ${kind}`).join(", ");
}
