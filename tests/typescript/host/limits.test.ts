/** Selectors, and what a setup hook may do with them. */

import assert from "node:assert/strict";
import { test } from "node:test";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { PreparedAgentSession } from "pi-extensible-workflows";
import { exactPolicy, ResourceLimits } from "../../../piewfd/harnesses/pi/extension/setup/limits.ts";
import { anchorSelector, select } from "../../../piewfd/harnesses/pi/extension/setup/selectors.ts";
import { RESULT_TOOL, type RegistrySnapshot } from "../../../piewfd/harnesses/pi/extension/wire.ts";

test("every name starts selected, and the last selector that matches it decides", () => {
  const tools = ["read", "bash", "mcp__a", "mcp__b"];

  assert.deepEqual(select(tools, []), tools);
  assert.deepEqual(select(tools, ["!*", "mcp__*", "!mcp__b", "read"]), ["read", "mcp__a"]);
  assert.deepEqual(select(tools, ["read", "!{read,bash}"]), ["mcp__a", "mcp__b"]);
});

test("wildcards reach into hidden folders, and an escaped bracket is literal", () => {
  assert.deepEqual(select(["/p/.pi/a.ts", "/p/b.js"], ["!**/*.ts"]), ["/p/b.js"]);
  assert.deepEqual(select(["/[a]/x", "/a/x"], ["!/\\[a\\]/*"]), ["/a/x"]);
});

test("only a relative selector is anchored", () => {
  const anchored = ["!a.ts", "**/a.ts", "builtin:mcp", "/a.ts"].map((each) => anchorSelector(each, "/p"));

  assert.deepEqual(anchored, ["!/p/a.ts", "**/a.ts", "builtin:mcp", "/a.ts"]);
});

const tool = (name: string) => ({ name, execute() {} }) as unknown as ToolDefinition;
const snapshot = { skills: [{ name: "secret" }], tools: ["read", "grep", "bash"], optionalTools: [] };
const limits = new ResourceLimits({ cwd: "/p", extensions: [] }, snapshot as unknown as RegistrySnapshot, []);
const policy = exactPolicy(false, { skills: [], extensions: [], tools: ["read", "grep"] });
const given: PreparedAgentSession = {
  cwd: "/p",
  model: { provider: "p", model: "m" },
  sessionLabel: "agent",
  tools: ["read", "grep"],
  resultTool: tool(RESULT_TOOL),
  resourcePolicy: policy,
};

function adding(kind: "tools" | "skills", selector: string): Partial<PreparedAgentSession> {
  const effective = { ...policy.effective, [kind]: [...policy.effective[kind], selector] };
  return { resourcePolicy: { ...policy, effective } };
}

test("a hook may remove a tool, replace one and add its own", () => {
  const customTools = [tool("read"), tool("lookup")];

  const result = limits.apply({ ...given, ...adding("tools", "!grep"), customTools }, given);

  assert.deepEqual([result.tools, result.customTools], [["read"], customTools]);
});

const VIOLATIONS: [what: string, change: Partial<PreparedAgentSession>, message: RegExp][] = [
  ["list a denied tool", { tools: ["bash"] }, /the tool bash/],
  ["supply a denied tool", { customTools: [tool("bash")] }, /the tool bash/],
  ["supply a workflow tool", { customTools: [tool("workflow")] }, /the tool workflow/],
  ["select a denied skill", adding("skills", "*"), /skills with secret/],
  ["trust the project", { resourcePolicy: { ...policy, projectTrusted: true } }, /trusted/],
  ["remove the result tool", { resultTool: undefined }, /removed or renamed/],
];
for (const [what, change, message] of VIOLATIONS) {
  test(`a hook may not ${what}`, () => assert.throws(() => limits.apply({ ...given, ...change }, given), { message }));
}
