/** The lines between a host and the daemon, and the questions of one exchange. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { Exchange, Failure } from "../../../piewfd/harnesses/pi/extension/exchange.ts";
import { frame, frameWithinLimits, lineSplitter } from "../../../piewfd/harnesses/pi/extension/wire.ts";

const done = (value: unknown) => ({ exchange: 1, response: { type: "done", value } }) as const;

test("lines are joined across chunks, and split only at line feeds", () => {
  const lines: string[] = [];

  ["a\u2028", "b\nc", "\nd\ne"].forEach(lineSplitter((line) => lines.push(line)));

  assert.deepEqual(lines, ["a\u2028b", "c", "d"]);
});

test("a lone surrogate is replaced, but a pair and a written escape are kept", () => {
  assert.equal(JSON.parse(frame(done("\ud83d 😀 \\ud83d"))).response.value, "\ufffd 😀 \\ud83d");
});

test("a message that is too deep for the daemon is not encoded", () => {
  const nested = (levels: number) => done(JSON.parse("[".repeat(levels) + "]".repeat(levels)));

  assert.ok(frameWithinLimits(nested(200)));
  assert.equal(frameWithinLimits(nested(300)), undefined);
});

test("answers come in order, and a halt releases the other questions and keeps its first reason", async () => {
  const exchange = new Exchange(() => {});
  const answers = [1, 2].map(() => exchange.ask({ type: "gate", before: "turn" }));

  exchange.receive({ type: "proceed" });
  exchange.halt(new Failure("AGENT_FAILED", "First."));
  exchange.receive({ type: "abort" });

  assert.deepEqual(await Promise.all(answers), [{ type: "proceed" }, undefined]);
  assert.equal((await exchange.halted).message, "First.");
});
