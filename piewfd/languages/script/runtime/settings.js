// The settings that the sandbox passes in once, before the script starts.

export const settings = {
  /** What to use instead of each global that a script lacks. @type {Record<string, string>} */
  alternatives: {},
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
  /** The path of the `workflow()` call that runs the script, if any. */
  path: "",
  /** The kinds of operation that get a global of their name. @type {string[]} */
  primitives: [],
  valueLimit: 0,
};
