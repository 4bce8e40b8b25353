/** What extensions may register. */

import assert from "node:assert/strict";
import { test } from "node:test";
import type { WorkflowExtension } from "pi-extensible-workflows";
import { Registry } from "../../../piewfd/harnesses/pi/extension/project/registry.ts";

const FUNCTION = { description: "Adds.", input: { type: "object" }, output: { type: "number" }, run() {} };
const extension = (members: object) => ({ version: "1.0.0", headline: "Test", ...members }) as WorkflowExtension;

test("hooks are listed by priority, and then by name", () => {
  const [registry, setup] = [new Registry(), () => {}];
  const agentSetupHooks = { b: { setup }, last: { setup, priority: 11 }, a: { setup }, z: { setup, priority: 1 } };

  registry.add(extension({ agentSetupHooks }), "/a.ts");

  assert.deepEqual(registry.describe().setupHooks, ["z", "a", "b", "last"]);
});

const REFUSED: [members: object, code: string, message: RegExp][] = [
  [{}, "INVALID_METADATA", /is empty/],
  [{ version: "1", functions: { mine: FUNCTION } }, "INVALID_METADATA", /version/],
  [{ function: {} }, "INVALID_METADATA", /unknown key "function"/],
  [{ functions: { "a-b": FUNCTION } }, "INVALID_METADATA", /"a-b"/],
  [{ functions: { mine: { ...FUNCTION, output: {} } } }, "INVALID_SCHEMA", /output schema/],
  [{ functions: { agent: FUNCTION } }, "GLOBAL_COLLISION", /the name agent/],
  [{ functions: { taken: FUNCTION } }, "GLOBAL_COLLISION", /registered by \/first\.ts/],
];
for (const [members, code, message] of REFUSED) {
  test(`a registration is refused with ${message}`, () => {
    const registry = new Registry();
    registry.add(extension({ functions: { taken: FUNCTION } }), "/first.ts");

    assert.throws(() => registry.add(extension(members), "/second.ts"), { code, message });
  });
}
