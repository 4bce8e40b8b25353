/** JavaScript's formats against the examples that Python's must pass too. An example is arguments, then the result. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import * as inPi from "../../../client/pi/src/draw/formats.mjs";
import * as inPage from "../../../piewfd/server/web/page/base/formats.mjs";

const examples: Record<string, unknown[][]> = JSON.parse(
  readFileSync(new URL("../../formats.json", import.meta.url), "utf8"),
);

for (const [name, table] of Object.entries(examples)) {
  test(`${name} matches its examples`, () => {
    const format = Reflect.get(inPi, name) as (...args: unknown[]) => unknown;
    for (const example of table) assert.deepEqual(format(...example.slice(0, -1)), example.at(-1), String(example));
  });
}

test("Pi and the page use the same module", () => {
  assert.equal(inPi, inPage);
});
