// `prompt()`, which fills a template's placeholders in one pass, so that a value is never read as a template.

import { usageError } from "./errors.js";
import { create, exec, hasOwn, isPlain, keys, slice, stringify } from "./intrinsics.js";
import { plainData } from "./json.js";

/**
 * @param {unknown} template
 * @param {unknown} values
 */
export function prompt(template, values) {
  if (typeof template !== "string") throw usageError("prompt()'s template must be a string.");
  if (!isPlain(values)) throw usageError("prompt()'s values must be a plain object.");
  const data = /** @type {Record<string, unknown>} */ (plainData(values, "prompt()'s values", { exact: true }));
  /** @type {Record<string, string>} */
  const rendered = create(null);

  /** @param {string} name */
  const render = (name) => {
    if (!hasOwn(data, name))
      throw usageError(`prompt() has no value for {${name}}. For plain braces, write {{${name}}}.`);
    const value = data[name];
    rendered[name] ??= typeof value === "string" ? value : stringify(value, null, 2);
    return rendered[name];
  };

  const placeholders = /\{\{|\}\}|\{([A-Za-z_$][\w$]*)\}/g;
  let filled = "";
  let copied = 0;
  for (let match = exec(placeholders, template); match; match = exec(placeholders, template)) {
    filled += slice(template, copied, match.index) + (match[1] ? render(match[1]) : match[0][0]);
    copied = placeholders.lastIndex;
  }
  for (const name of keys(data)) {
    if (!hasOwn(rendered, name)) throw usageError(`prompt() was given ${name}, but its template has no {${name}}.`);
  }
  return filled + slice(template, copied);
}
