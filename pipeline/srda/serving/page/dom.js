// Build and update the page. Labels and file names are only ever set as text, never as markup.

export const $ = (selector) => document.querySelector(selector);

// el("a.tab", { href }, "text"). The properties are optional, and false children are left out.
export function el(tag, ...contents) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name || "div");
  node.classList.add(...classes);
  const properties = contents[0]?.constructor === Object ? contents.shift() : {};
  node.append(...contents.filter(Boolean));
  return Object.assign(node, properties);
}

export const hint = (...contents) => el("p.hint", ...contents);
export const empty = (title, advice) => el(".empty", el("strong", title), hint(advice));
export const heading = (title, advice) => el(".heading", el("h1", title), advice && hint(advice));

// A handler that runs one at a time. The second click of a double click is passed over, since by
// then it may be on another image's button.
export function singly(action) {
  let running = false;
  return async (event) => {
    event.preventDefault();
    if (running || event.detail > 1) return;
    const control = event.submitter ?? event.currentTarget;
    running = true;
    control.ariaBusy = "true";
    try {
      await action(event);
    } finally {
      running = false;
      control.ariaBusy = null;
    }
  };
}

export const button = (text, action, className = "") =>
  el("button", { type: "button", className, onclick: singly(action) }, text);

// Make a list show these items. A node that stays is not touched, so it keeps its focus, the text
// being typed into it and a click that is under way. `make` may give a node an `update(item)`.
export function sync(list, items, keyOf, make) {
  const old = new Map([...list.children].map((node) => [node.key, node]));
  const nodes = items.map((item) => {
    const key = keyOf(item);
    const node = old.get(key) ?? Object.assign(make(item), { key });
    old.delete(key);
    node.update?.(item);
    return node;
  });
  for (const node of old.values()) node.remove();
  let next = list.firstElementChild;
  for (const node of nodes) {
    if (node === next) next = next.nextElementSibling;
    else list.insertBefore(node, next);
  }
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// A long list that is drawn a part at a time, and says how much more there is.
export function longList(list, step, keyOf, make) {
  let items = [];
  let limit = step;
  const more = el("button.more", { type: "button", hidden: true });
  const show = (latest = items) => {
    items = latest;
    sync(list, items.slice(0, limit), keyOf, make);
    more.hidden = items.length <= limit;
    setText(more, `Show more (${(items.length - limit).toLocaleString()} not shown)`);
  };
  more.onclick = () => {
    limit += step;
    show();
  };
  return { node: el("", list, more), show };
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      target.onceVisible();
    }
  },
  { rootMargin: "300px" },
);

// Put off a request until its node is about to be seen.
export function whenVisible(node, action) {
  node.onceVisible = action;
  watcher.observe(node);
  return node;
}

// Of several loads under way, only the newest one's result is used.
export function newestOnly() {
  let newest = 0;
  return async (loading, use) => {
    const turn = ++newest;
    const result = await loading;
    if (turn === newest) use(result);
  };
}
