// Fills a template in one pass, so that a value is never read as a template itself.

import { misuse } from "./errors.js";
import { create, exec, hasOwn, isPlain, keys, slice, stringify } from "./intrinsics.js";
import { plainData } from "./json.js";

/**
 * @param {unknown} template
 * @param {unknown} values
 */
export function prompt(template, values) {
  if (typeof template !== "string") throw misuse("prompt()'s template must be a string.");
  if (!isPlain(values)) throw misuse("prompt()'s values must be a plain object.");
  const data = /** @type {Record<string, unknown>} */ (plainData(values, "prompt()'s values", { exact: true }));
  /** @type {Record<string, string>} */
  const rendered = create(null);

  /** @param {string} name */
  const render = (name) => {
    if (!hasOwn(data, name)) throw misuse(`prompt() has no value for {${name}}. For plain braces, write {{${name}}}.`);
    const value = data[name];
    rendered[name] ??= typeof value === "string" ? value : stringify(value, null, 2);
    return rendered[name];
  };

  const marks = /\{\{|\}\}|\{([A-Za-z_$][\w$]*)\}/g;
  let filled = "";
  let copied = 0;
  for (let mark = exec(marks, template); mark; mark = exec(marks, template)) {
    filled += slice(template, copied, mark.index) + (mark[1] ? render(mark[1]) : mark[0][0]);
    copied = marks.lastIndex;
  }
  for (const name of keys(data)) {
    if (!hasOwn(rendered, name)) throw misuse(`prompt() was given ${name}, but its template has no {${name}}.`);
  }
  return filled + slice(template, copied);
}
