import assert from "node:assert/strict";
import { homedir } from "node:os";
import { test } from "node:test";
import { normalizeArguments } from "../../../client/pi/src/tools/handlers.ts";
import { abridgedResult, type ToolResult } from "../../../client/pi/src/tools/invocation.ts";

function readByModel({ content: [item] }: ToolResult) {
  assert.ok(item?.type === "text");
  return JSON.parse(item.text);
}

test("an empty string omits an optional parameter, except where it is a value", () => {
  assert.deepEqual(normalizeArguments("workflow", { name: "", scriptPath: "", args: "" }), { name: "", args: "" });
  assert.deepEqual(normalizeArguments("workflow_respond", { proposalId: "", text: "" }), { text: "" });
});

test("a code fence around a script is removed without moving its lines", () => {
  assert.deepEqual(normalizeArguments("workflow", { script: "```js\nreturn 1;\n```\n" }), { script: "\nreturn 1;" });
  const script = "return `\n```js\n1\n```\n`;";
  assert.deepEqual(normalizeArguments("workflow", { script }), { script });
});

test("args that are a JSON object or array in a string are parsed, and other text stays text", () => {
  assert.deepEqual(normalizeArguments("workflow", { args: ' {"files": ["a"]}' }), { args: { files: ["a"] } });
  assert.deepEqual(normalizeArguments("workflow", { args: "[1]" }), { args: [1] });
  for (const args of ["42", '"quoted"', "null", "[WIP] fix it", "", '{"id": 9007199254740993}']) {
    assert.deepEqual(normalizeArguments("workflow", { args }), { args });
  }
});

test("a script's path may start with @ and ~", () => {
  assert.deepEqual(normalizeArguments("workflow", { scriptPath: "@~/a.js" }), { scriptPath: `${homedir()}/a.js` });
  assert.deepEqual(normalizeArguments("workflow", { scriptPath: "~a.js" }), { scriptPath: "~a.js" });
});

test("a small result is not abridged, however long its lists", () => {
  const value = Array.from({ length: 100 }, (_, index) => index);
  assert.deepEqual(readByModel(abridgedResult(value, {})), value);
});

test("a large list keeps its highest ranked items for the model, and all of them for a script", () => {
  const value = Array.from({ length: 5000 }, (_, index) => index);
  const result = abridgedResult(value, {}, () => value.toReversed());
  assert.deepEqual(readByModel(result), [...value.toReversed().slice(0, 20), "… 4980 more"]);
  assert.deepEqual(result.structuredContent, value);
});

test("a long text keeps both of its ends, and no half of a character", () => {
  const { error } = readByModel(abridgedResult({ error: `Start${"😀".repeat(9000)}Retry` }, {}));
  assert.match(error, /^Start.* … .*Retry$/);
  assert.ok(error.length < 510 && error.isWellFormed());
});
