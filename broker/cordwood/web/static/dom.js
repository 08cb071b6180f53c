// Every element is made here, from text nodes, so no name or record that a user chose is ever parsed as HTML.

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

/** Make `parent` hold that, by changing what it has: a refresh then keeps focus, scrolling and selection. */
export function show(parent, ...children) {
  const fresh = document.createDocumentFragment();
  fresh.append(...present(children));
  updateChildren(parent, fresh);
}

const present = (children) => children.flat(Infinity).filter(Boolean);

/** Nodes are the same if they have one `data-key`, or else are the nth of their kind. */
function byIdentity(parent) {
  const counts = new Map();
  return new Map([...parent.childNodes].map((node) => {
    const kind = `${node.nodeName} ${node.classList?.[0]} ${node.dataset?.key}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  }));
}

function updateChildren(parent, fresh) {
  const [before, after] = [byIdentity(parent), byIdentity(fresh)];
  for (const [identity, node] of before) if (!after.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, wanted] of after) {
    const node = before.get(identity) ?? wanted;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (!node.isEqualNode(wanted)) update(node, wanted);
  }
}

function update(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) return void (node.data = wanted.data);
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (name === "style") node.style.cssText = wanted.style.cssText; // The security policy forbids the attribute.
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  updateChildren(node, wanted);
}

export const figure = (name, value, remark) =>
  element(".figure", element("dt", name), element("dd", value), element("dd.quiet", remark));

export const card = (title, remark, ...children) =>
  element("section.card", { "data-key": title }, element(".card-head", element("h2", title), element("span.quiet", remark)), children);

/** Each row is a key and its cells. A title that starts with # is that of a column of numbers. */
export function table(titles, rows) {
  const kind = (at) => (titles[at].startsWith("#") ? "number" : "");
  const drawRow = ([key, ...cells]) => element("tr", { "data-key": key }, cells.map((cell, at) => element(`td.${kind(at)}`, cell)));
  const head = element("tr", titles.map((title, at) => element(`th.${kind(at)}`, title.replace("#", ""))));
  return element(".scrolls", element("table", element("thead", head), element("tbody", rows.map(drawRow))));
}

export const meter = (share, kind = "") =>
  element(".meter", { "aria-hidden": "true" }, element(`i.${kind}`, { style: { width: `${(100 * Math.min(1, share || 0)).toFixed(1)}%` } }));

/** Where room is short its middle is left out, since long names tend to differ at their ends. */
export function longName(name) {
  const letters = [...name];
  const cut = letters.length > 20 ? letters.length - 10 : letters.length;
  return element("bdi.name", { title: name }, element("span", letters.slice(0, cut).join("")), element("span", letters.slice(cut).join("")));
}
