// What surrounds every view: the model's size, the learner's state, notices and signing in.

import { get } from "./api.js";
import { queued } from "./changes.js";
import { $, el, setText, singly, sync } from "./dom.js";
import { onRefresh, refresh, state } from "./state.js";
import { plural, sentence } from "./words.js";

const signIn = $("#sign-in");

export function learnerWords({ learner, lag, read_only: readOnly }) {
  if (learner.state === "running")
    return lag ? `Learning, ${lag.toLocaleString()} behind` : "Learner running";
  if (learner.state === "stopped") return "Learner stopped";
  return readOnly ? "Read-only" : "Learning directly";
}

function notices({ status, failure }) {
  if (failure?.status === 401) return [];
  if (failure) return [["bad", `${sentence(failure.message)}. What is shown may be out of date.`]];
  const { learner, pinned, problem } = status;
  const waiting = learner.unread === 0 && !queued.length ? "Changes will wait" : "Changes wait";
  const found = [
    [problem, "bad", `The newest snapshot is not being served: ${problem}.`],
    [
      status.export,
      "",
      "This model is an export. It answers, but holds no images and cannot be taught.",
    ],
    [
      status.read_only && !status.export,
      "",
      "This server is read-only. Nothing can be taught or changed here.",
    ],
    [
      pinned !== null,
      "warning",
      `Answers come from the pinned snapshot ${pinned}, so later changes do not affect them.`,
    ],
    [
      learner.state === "stopped",
      "warning",
      `The learner is stopped. ${waiting} in ${learner.topic} until it runs again.`,
    ],
  ];
  return found.filter(([shown]) => shown).map(([, ...notice]) => notice);
}

function showCount(badge, count) {
  badge.hidden = !count;
  setText(badge, count.toLocaleString());
}

onRefresh(() => {
  const { status, failure } = state;
  const locked = failure?.status === 401;
  if (locked) sessionStorage.removeItem("token");
  if (locked && signIn.hidden) {
    signIn.hidden = false;
    signIn.token.focus();
  }
  signIn.hidden = !locked;
  document.body.classList.toggle("locked", locked);
  $("#sign-out").hidden = !sessionStorage.token;
  const notice = ([className, text]) => el("li", { className }, text);
  sync($("#notices"), notices(state), String, notice);
  if (!status) return;
  document.body.classList.toggle("read-only", status.read_only || status.export);
  document.body.classList.toggle("export", status.export);
  setText($("#model-name"), status.name);
  const classes = plural(status.classes, "class", "classes");
  setText($("#holdings"), `${classes}, ${plural(status.images, "image")}`);
  setText($("#learner"), failure ? "No answer" : learnerWords(status));
  $("#learner").className = failure ? "lost" : status.learner.state;
  showCount($("#inbox-count"), status.inbox);
  showCount($("#queued-count"), queued.length);
});

// A token is kept only once the server has taken it.
signIn.onsubmit = singly(async () => {
  const token = signIn.token.value.trim();
  const verdict = signIn.querySelector(".error");
  try {
    await get("status", {}, { token });
  } catch (error) {
    const quotes = /["'‘’“”]/.test(token) ? " Leave out any quotation marks around it." : "";
    const wrong = `That is not this server's token.${quotes}`;
    return setText(verdict, error.status === 401 ? wrong : `${sentence(error.message)}.`);
  }
  await refresh(); // one that is under way without the token would sign the user out again
  sessionStorage.token = token;
  signIn.reset();
  setText(verdict, "");
  await refresh();
});

$("#sign-out").onclick = () => {
  sessionStorage.clear();
  location.reload();
};
