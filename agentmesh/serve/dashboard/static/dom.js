// Builds and updates elements. Text only ever goes in as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function shape(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a selection survives and a screen reader doesn't repeat it. */
export function setText(target, text) {
  if (target.textContent !== String(text)) target.textContent = text;
}

/** Presses are ignored until the action has ended. A disabled button would lose the focus. */
export function onPress(button, action) {
  button.addEventListener("click", async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await action();
    } finally {
      button.ariaBusy = null;
    }
  });
  return button;
}

/** Gives the parent one child for each item. A child stays while its key does, and keeps the focus. */
export function reconcile(parent, items, { key, create, update }) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const wanted = new Set(items.map(key));
  const children = new Map();
  for (const child of [...parent.children]) {
    if (wanted.has(child.dataset.key)) children.set(child.dataset.key, child);
    else child.remove();
  }
  let next = parent.firstElementChild;
  for (const item of items) {
    let child = children.get(key(item));
    if (!child) {
      child = create(item);
      child.dataset.key = key(item);
    }
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    update(child, item);
  }
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** Makes a long list one stop for Tab, with the arrow keys inside it. Call the result after each change. */
export function roving(list, selector) {
  let stop = null;
  const items = () => [...list.querySelectorAll(selector)];
  const refresh = () => {
    const all = items();
    const current = all.includes(stop) ? stop : all[0];
    for (const item of all) item.tabIndex = item === current ? 0 : -1;
  };
  list.addEventListener("focusin", ({ target }) => {
    if (target.matches(selector)) stop = target;
    refresh();
  });
  list.addEventListener("keydown", (event) => {
    const all = items();
    const at = all.indexOf(event.target);
    const to = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: all.length - 1 }[event.key];
    if (to === undefined || at < 0) return;
    event.preventDefault();
    all[to]?.focus();
  });
  return refresh;
}
