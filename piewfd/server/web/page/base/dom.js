/** Creates elements and updates the document to match them. Text is always a text node, so it never becomes markup. */

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Properties */

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = /** @type {const} */ (["onclick", "ondblclick", "oninput", "onkeydown", "onsubmit"]);

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Creates an element.
 * @param {string} selector A tag and its classes, as in `button.primary`.
 * @param {Properties | Child | Child[]} [first] Attributes and handlers, or the first child if it needs none.
 * @param {...(Child | Child[])} children
 */
export function h(selector, first, ...children) {
  if (!first || typeof first === "string" || first instanceof Node || Array.isArray(first))
    return h(selector, {}, first, ...children);
  const [tag = "", ...classes] = selector.split(".");
  const namespace = SVG_TAGS.has(tag) ? "http://www.w3.org/2000/svg" : "http://www.w3.org/1999/xhtml";
  const element = /** @type {HTMLElement} */ (document.createElementNS(namespace, tag));
  const { class: more, style, ...rest } = first;
  if (classes.length || more) element.setAttribute("class", [...classes, more || ""].join(" ").trim());
  if (style) element.style.cssText = String(style); // The CSP forbids the attribute, but allows this.
  for (const [name, value] of Object.entries(rest)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (typeof value === "boolean" && !name.startsWith("aria-")) element.toggleAttribute(name, value);
    else if (value !== undefined && value !== null) element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * Updates an element's children in place to match these, so that focus, typing and a click survive.
 * The attribute `data-key` gives a child its identity.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function patch(parent, ...children) {
  const wanted = children
    .flat()
    .flatMap((child) => (child ? [typeof child === "string" ? new Text(child) : child] : []));
  const keys = new Set(wanted.map(keyOf));
  const had = Map.groupBy([...parent.childNodes].reverse(), keyOf);
  for (const [key, nodes] of had) if (!keys.has(key)) for (const node of nodes.splice(0)) node.remove();
  let place = parent.firstChild;
  for (const model of wanted) {
    const kept = had.get(keyOf(model))?.pop();
    if (kept) morph(kept, model);
    if (kept && kept === place) place = kept.nextSibling;
    else parent.insertBefore(kept ?? model, place);
  }
  for (const nodes of had.values()) for (const node of nodes) node.remove();
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? `${node.tagName} ${node.getAttribute("data-key") ?? node.classList[0]}` : "";
}

/**
 * Changes a node to match the model.
 * @param {Node} node
 * @param {Node} model
 */
function morph(node, model) {
  if (!(node instanceof Element)) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  const [element, like] = /** @type {[HTMLElement, HTMLElement]} */ ([node, model]);
  for (const name of element.getAttributeNames()) if (!like.hasAttribute(name)) element.removeAttribute(name);
  for (const { name, value } of like.attributes) {
    if (element.getAttribute(name) === value) continue;
    if (name === "style") element.style.cssText = value;
    else element.setAttribute(name, value);
  }
  for (const name of HANDLERS) if (element[name] !== like[name]) Object.assign(element, { [name]: like[name] });
  patch(element, [...like.childNodes]);
}
