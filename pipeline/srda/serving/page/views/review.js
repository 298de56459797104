// Review: labels that look wrong, classes that are confused or thin, and rejected records.

import { get } from "../api.js";
import { button, el, empty, heading, hint, longList, newestOnly, setText } from "../dom.js";
import { confusionCard, needCard, suspectCard } from "../findings.js";
import { Pager } from "../pager.js";
import { state } from "../state.js";
import { sentence } from "../words.js";

const SUSPECTS = 200;
const TABS = {
  mislabels: {
    title: "Likely mislabels",
    advice: "The most doubtful come first. Further down, most are right and only hard to tell.",
    of: (found) => found.suspects.filter((image) => image.doubt > 0),
    card: suspectCard,
  },
  confusions: {
    title: "Confused classes",
    advice: "Show the model what tells them apart, or fold them if they are one thing.",
    of: (found) => found.confusions,
    card: confusionCard,
  },
  needs: {
    title: "Need photographs",
    advice: "More photographs would help these classes most.",
    of: (found) => found.needy,
    card: needCard,
  },
  rejected: { title: "Rejected", advice: "Records that could not be learned, newest first." },
};

const links = Object.keys(TABS).map((name) => el("a.tab", { href: `#review/${name}`, name }));
const advice = hint();
const again = button("Look again", load);
const working = el("progress", { ariaLabel: "Scoring every image" });
const cards = longList(
  el("ul.cards"),
  12,
  (item) => item,
  (item) => TABS[tab].card(item),
);
const letters = el("ul.rows.letters");
const pager = new Pager(
  "rejected",
  50,
  () => ({}),
  (items) => {
    letters.replaceChildren(...items.map(letter));
    rejected.hidden = !items.length || tab !== "rejected";
    if (tab === "rejected") nothing.hidden = items.length > 0;
  },
);
const rejected = el(".panel", letters, pager.node);
const nothing = empty("Nothing to review", "There is nothing of this kind.");
const loadFindings = newestOnly();
let tab;
let findings;
let loaded; // the snapshot that the findings are of

function letter({ source, origin, id, reason }) {
  const place = origin && `${origin.topic} partition ${origin.partition} offset ${origin.offset}`;
  const name = [source, place].filter(Boolean).join(", ") || id;
  return el("li", el("span", name), el("small.error", sentence(reason)));
}

function draw() {
  for (const link of links) {
    const { title, of } = TABS[link.name];
    const count = findings && of?.(findings).length;
    const more = link.name === "mislabels" && count === SUSPECTS ? "+" : "";
    setText(link, count === undefined ? title : `${title} ${count}${more}`);
    link.ariaCurrent = link.name === tab ? "page" : null;
  }
  setText(advice, TABS[tab].advice);
  const items = findings && TABS[tab].of?.(findings);
  cards.show(items ?? []);
  if (tab !== "rejected") nothing.hidden = items?.length !== 0;
}

async function load() {
  if (tab === "rejected") return pager.load();
  loaded = state.snapshot;
  working.hidden = false;
  const none = { suspects: [], confusions: [], needy: [] };
  try {
    await loadFindings(state.status.images ? get("review", { limit: SUSPECTS }) : none, (found) => {
      findings = found;
      draw();
    });
  } catch (error) {
    loaded = undefined;
    throw error;
  } finally {
    working.hidden = true;
  }
}

export const review = {
  node: el(
    "section",
    el(".row.spread", heading("Review"), again),
    el(".tabs", ...links),
    advice,
    working,
    cards.node,
    rejected,
    nothing,
  ),
  enter(name) {
    tab = Object.hasOwn(TABS, name) ? name : "mislabels";
    rejected.hidden = working.hidden = nothing.hidden = true;
    if (loaded !== state.snapshot) findings = undefined;
    draw();
    return findings && tab !== "rejected" ? undefined : load();
  },
};
