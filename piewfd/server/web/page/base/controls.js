/** The page's reusable controls: buttons, tabs, a text form, the dialog and the toast. */

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
import { byId, h } from "./dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 7000;

/** @type {ReturnType<typeof setTimeout> | undefined} */
let toastTimer;

/** @type {Map<string, string>} Unsent text by subject, kept while the person looks at another row or run. */
const drafts = new Map();

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {{glyph?: IconName, tone?: "primary" | "danger"}} [look]
 */
export function button(label, onclick, { glyph, tone } = {}) {
  // The second half of a double click could meet the next question's button in the same place.
  const once = (/** @type {MouseEvent} */ { detail }) => void (detail < 2 && onclick());
  const properties = { type: "button", class: tone, "data-key": label, "aria-label": label, onclick: once };
  return h("button.button", properties, glyph && icon(glyph), h("span", label));
}

/**
 * @param {IconName} glyph
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function iconButton(glyph, label, onclick) {
  return h(`button.ghost.${glyph}`, { type: "button", title: label, "aria-label": label, onclick }, icon(glyph));
}

/**
 * @template {string} Name
 * @param {[Name, string][]} choices
 * @param {Name} current
 * @param {(name: Name) => void} choose
 */
export function tabs(choices, current, choose) {
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const here = /** @type {HTMLElement} */ (event.target);
    const next = { ArrowLeft: here.previousElementSibling, ArrowRight: here.nextElementSibling }[event.key];
    if (!(next instanceof HTMLElement)) return;
    next.focus();
    next.click();
  };
  const each = choices.map(([name, label]) => {
    const state = { "aria-selected": name === current, tabindex: name === current ? 0 : -1 };
    return h("button.tab", { role: "tab", "data-key": name, ...state, onclick: () => choose(name) }, label);
  });
  return h("div.tabs", { role: "tablist", onkeydown }, each);
}

/** @param {KeyboardEvent} event */
function isSubmit({ key, shiftKey, isComposing, repeat }) {
  return key === "Enter" && !shiftKey && !isComposing && !repeat; // A held key may be the one that opened a dialog.
}

/**
 * Creates a form with one text field, which is emptied once `send` has succeeded.
 * @param {string} subject Identifies the draft among those of all runs.
 * @param {string} label
 * @param {string} verb
 * @param {(text: string) => Promise<unknown>} send
 */
export function textForm(subject, label, verb, send) {
  const onsubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const form = /** @type {HTMLFormElement} */ (event.target);
    if (!(await send(String(new FormData(form).get("text"))))) return;
    drafts.delete(subject);
    form.reset();
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (!isSubmit(event)) return;
    event.preventDefault();
    /** @type {HTMLTextAreaElement} */ (event.target).form?.requestSubmit();
  };
  const field = h("textarea", {
    name: "text",
    rows: 1,
    required: true,
    placeholder: label,
    "aria-label": label,
    onkeydown,
    oninput: ({ target }) => drafts.set(subject, target.value),
  });
  Object.assign(field, { value: drafts.get(subject) ?? "" });
  return h("form.composer", { "data-key": subject, onsubmit }, field, h("button.button.primary", verb));
}

/**
 * Opens a modal dialog, and resolves to whether the person chose `verb`. Without one it has only Close.
 * @param {string} title
 * @param {Child} body
 * @param {string} [verb]
 * @param {"primary" | "danger"} [tone]
 * @returns {Promise<boolean>}
 */
export function dialog(title, body, verb, tone = "danger") {
  const element = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const leave = button(verb ? "Cancel" : "Close", () => element.close());
  const agree = verb && button(verb, () => element.close(verb), { tone });
  element.replaceChildren(h("h2", { id: "dialog-title" }, title), h("div", body), h("footer", leave, agree));
  element.returnValue = "";
  element.onkeydown = (event) => {
    if (!(event.target instanceof HTMLTextAreaElement && isSubmit(event))) return;
    event.preventDefault();
    element.close(verb);
  };
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => resolve(element.returnValue === verb);
  });
}

/**
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
export function toast(text, tone) {
  byId("toast").replaceChildren(h(`div.${tone}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), tone === "bad" ? 2 * TOAST_MS : TOAST_MS);
}

/**
 * Creates the message that fills an empty pane.
 * @param {string} title
 * @param {...Child} more
 */
export function notice(title, ...more) {
  return h("div.notice", h("strong", title), h("p", more));
}
