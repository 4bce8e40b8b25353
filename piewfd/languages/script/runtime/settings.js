// What the worker tells the runtime, once, before the script starts.

export const settings = {
  /** What to use instead of each global that a script lacks. @type {Record<string, string>} */
  advice: {},
  /** The error codes that a script's own error may keep. @type {string[]} */
  codes: [],
  /** @type {"pi" | "claude"} */
  dialect: "pi",
  /** The registered functions that the script names. @type {string[]} */
  functions: [],
  /** The name by which the rewritten script calls its hooks. */
  hooksName: "",
  /** How many lines the script has. Any later line in a stack trace is the runtime's. */
  lines: 0,
  outOfMemory: "",
  /** That of the `workflow()` call which runs the script, if one does. */
  path: "",
  valueLimit: 0,
};
