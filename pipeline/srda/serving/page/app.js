// Show the view that the address names. A view is a `node`, with an optional `enter(argument)`,
// `leave()`, and `update()` for each time the server has been asked about the model.

import { Problem } from "./api.js";
import { $ } from "./dom.js";
import "./frame.js";
import { tell, undoLast } from "./messages.js";
import { keepRefreshing, onRefresh, state } from "./state.js";
import { activity } from "./views/activity.js";
import { classes } from "./views/classes.js";
import { classify } from "./views/classify.js";
import { gallery } from "./views/gallery.js";
import { inbox } from "./views/inbox.js";
import { review } from "./views/review.js";
import { teach } from "./views/teach.js";

const VIEWS = new Map(Object.entries({ teach, classify, inbox, classes, review, activity }));
let current;

// Every handler's failure ends here, so that none is silent.
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Problem) event.preventDefault();
  if (event.reason.status !== 401) tell(event.reason.message, { error: true });
});

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox])");
  if (event.key === "z" && (event.ctrlKey || event.metaKey) && !typing) return undoLast();
});

function route() {
  if (!state.status) return;
  const [asked, encoded] = location.hash.slice(1).split("/");
  const { status } = state;
  const offered = (name) => VIEWS.has(name) && !unavailable(name, status);
  const home = status.classes && !status.export ? "classes" : "teach";
  const name = [asked, home, "classify"].find(offered);
  const argument = name === asked && encoded !== undefined ? decoded(encoded) : undefined;
  const first = !current;
  current?.leave?.();
  const isGallery = name === "classes" && argument !== undefined && !status.export;
  current = isGallery ? gallery : VIEWS.get(name);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  document.querySelector("dialog")?.close();
  $("main").replaceChildren(current.node);
  scrollTo(0, 0);
  if (!first) $("main").focus({ preventScroll: true });
  current.enter?.(argument);
  current.update?.();
}

function unavailable(name, status) {
  if (name === "teach") return status.read_only || status.export;
  return status.export && ["inbox", "review"].includes(name);
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // typed by hand, with a bare %
  }
}

addEventListener("hashchange", route);
onRefresh(() => {
  if (!current) route();
  else if (!state.failure) current.update?.();
});
keepRefreshing();
