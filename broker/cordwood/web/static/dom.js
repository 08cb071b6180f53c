// Every element is made here, from text nodes, so no name that a user chose is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** `element("a.big.blue", {href}, ...children)`. The attributes are optional, and so is any child. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag || "div");
  const { style = {}, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  made.classList.add(...classes.filter(Boolean));
  Object.assign(made.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null) made.setAttribute(name, value);
  }
  made.append(...present(children));
  return made;
}

/** Replace what `parent` holds, but for parts that would look the same: a refresh then keeps focus and selection. */
export function show(parent, ...children) {
  const fresh = parent.cloneNode(false);
  fresh.append(...present(children));
  const [before, after] = [[...parent.childNodes], [...fresh.childNodes]];
  if (before.length !== after.length) return parent.replaceChildren(...after);
  after.forEach((node, at) => node.isEqualNode(before[at]) || before[at].replaceWith(node));
}

const present = (children) => children.flat(Infinity).filter(Boolean);

/** The reply's JSON. A failure is thrown with the broker's own message. */
export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body ? post : {}).catch(() => {
    throw new Error("The broker does not answer. This page keeps trying.");
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.message);
  return reply;
}

export const topicPath = (name) => `v1/topics/${encodeURIComponent(name)}`;
