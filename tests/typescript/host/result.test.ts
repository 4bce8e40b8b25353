/** What counts as an agent's result. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { fauxAssistantMessage, fauxToolCall } from "@earendil-works/pi-ai";
import { isLosslessCoercion } from "../../../piewfd/harnesses/pi/extension/conversation/coercion.ts";
import { toParameters } from "../../../piewfd/harnesses/pi/extension/conversation/result-schema.ts";
import { ResultValidator } from "../../../piewfd/harnesses/pi/extension/conversation/result-validator.ts";
import { Exchange } from "../../../piewfd/harnesses/pi/extension/exchange.ts";
import { RESULT_TOOL, type Schema } from "../../../piewfd/harnesses/pi/extension/wire.ts";

/** A validator whose daemon accepts the values that pass `isValid`, and remembers all that were proposed. */
function validatorFor(schema: Schema | null, isValid: (value: unknown) => boolean = () => true) {
  const proposed: unknown[] = [];
  const exchange = new Exchange((message) => {
    if (message.type !== "proposed") return;
    proposed.push(message.value);
    queueMicrotask(() => exchange.receive({ type: "verdict", error: isValid(message.value) ? null : "Wrong." }));
  });
  return { validator: new ResultValidator(schema, exchange, () => {}), exchange, proposed };
}

test("a text result is accepted once", async () => {
  const { validator, proposed } = validatorFor(null);

  assert.match(`${await validator.validate({ answer: "one" })}`, /The arguments must be/);
  assert.equal(await validator.validate({ result: "one" }), undefined);
  assert.match(`${await validator.validate({ result: "two" })}`, /already been accepted/);
  assert.deepEqual([validator.accepted, proposed], [{ value: "one" }, ["one"]]);
});

test("a value is coerced only after the daemon has rejected it as it was sent", async () => {
  const { validator, proposed } = validatorFor({ type: "integer" }, Number.isInteger);

  assert.equal(await validator.validate({ result: "5" }), undefined);
  assert.deepEqual([validator.accepted, proposed], [{ value: 5 }, ["5", 5]]);
});

test("a coercion that would change a value's meaning is never proposed", async () => {
  const { validator, proposed } = validatorFor({ type: "integer" }, Number.isInteger);

  assert.equal(await validator.validate({ result: null }), "Wrong.");
  assert.equal(await validator.validate({ result: 3.7 }), "Wrong.");
  assert.deepEqual([validator.accepted, proposed], [undefined, [null, 3.7]]);
});

test("an object result keeps a property that happens to be called result", async () => {
  const { validator } = validatorFor({ type: "object" });

  await validator.validate({ result: 1 });

  assert.deepEqual(validator.accepted, { value: { result: 1 } });
});

test("a result that nests too deeply is rejected before the daemon sees it", async () => {
  const { validator, proposed } = validatorFor({ type: "array" });
  const result = JSON.parse("[".repeat(300) + "]".repeat(300));

  assert.match(`${await validator.validate({ result })}`, /more than 200 levels/);
  assert.deepEqual(proposed, []);
});

test("the fifth invalid result halts the agent", () => {
  const { validator, exchange } = validatorFor(null);

  validator.countErrors(["a", "b", "c", "d"]);
  assert.equal(exchange.signal.aborted, false);
  validator.countTruncatedReply();

  assert.equal(exchange.failure?.code, "RESULT_INVALID");
  assert.match(`${exchange.failure?.message}`, /output limit/);
});

test("a model that only talks is reminded twice, and a truncated reply uses up no reminder", () => {
  const { validator } = validatorFor(null);

  assert.match(validator.reminderAfter("stop", ""), /not submitted/);
  assert.match(validator.reminderAfter("length", ""), /Be briefer/);
  assert.match(validator.reminderAfter("stop", ""), /last chance/);
  assert.throws(() => validator.reminderAfter("stop", "Done!"), { code: "RESULT_INVALID", message: /It said: Done!/ });
});

test("a result that comes with other calls is sent back the first time only", async () => {
  const { validator } = validatorFor(null);
  const mixed = fauxAssistantMessage([fauxToolCall("bash", {}), fauxToolCall(RESULT_TOOL, {})]);
  const submit = () => validator.tool.execute("id", { result: "guess" }, undefined, undefined, undefined as never);

  validator.onReply(mixed);
  await assert.rejects(submit, /before seeing/);
  validator.onReply(mixed);
  await submit();

  assert.deepEqual(validator.accepted, { value: "guess" });
});

const COERCIONS: [sent: unknown, coerced: unknown, isLossless: boolean][] = [
  ["5", 5, true],
  [5, "5", true],
  ["true", true, true],
  ["one", ["one"], true],
  [{ kept: 1, optional: null }, { kept: 1 }, true],
  ["05", 5, false],
  [3.1, "3.1", false],
  [3.7, 3, false],
  [null, 0, false],
  [null, "null", false],
  ["", [""], false],
  ["[1, 2]", ["[1, 2]"], false],
  [{ kept: 1, extra: 2 }, { kept: 1 }, false],
];
for (const [sent, coerced, isLossless] of COERCIONS) {
  test(`coercing ${JSON.stringify(sent)} to ${JSON.stringify(coerced)} is ${isLossless ? "lossless" : "lossy"}`, () => {
    assert.equal(isLosslessCoercion(coerced, sent), isLossless);
  });
}

test("wrapping a schema moves its definitions to the root, and repoints references but not data", () => {
  const items = [{ $ref: "#" }, { $ref: "#/$defs/leaf" }, { const: { $ref: "#" } }];

  assert.deepEqual(toParameters({ type: "array", items: { anyOf: items }, $defs: { leaf: { type: "string" } } }), {
    $defs: { leaf: { type: "string" } },
    type: "object",
    properties: { result: { type: "array", items: { anyOf: items.with(0, { $ref: "#/properties/result" }) } } },
    required: ["result"],
    additionalProperties: false,
  });
});
