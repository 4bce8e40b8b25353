/** Arguments as models really write them, made into what they mean. */

import { homedir } from "node:os";
import { Type } from "typebox";
import { TOOLS, type ToolName } from "./declarations.ts";

/** Here an empty string is a value. Anywhere else it stands for a parameter that is left out. */
const MAY_BE_EMPTY = ["args", "text"];
/** The line break after the opening stays, so that an error's line is the one that the model wrote. */
const FENCED = /^(\s*)(`{3,})[\w -]*(\r?\n.*)\n[ \t]*\2\s*$/s;

export function tidied(tool: ToolName, params: unknown): object {
  const declared: Record<string, object> = TOOLS[tool].parameters;
  const isLeftOut = ([name, value]: [string, unknown]) =>
    value === "" && !MAY_BE_EMPTY.includes(name) && Type.IsOptional(declared[name]);
  const given = Object.fromEntries(Object.entries(params as object).filter((entry) => !isLeftOut(entry)));
  if (given.script) given.script = given.script.replace(FENCED, "$1$3");
  // As Pi's own tools read a path.
  if (given.scriptPath) given.scriptPath = given.scriptPath.replace(/^@/, "").replace(/^~(?=\/)/, homedir);
  return given;
}
