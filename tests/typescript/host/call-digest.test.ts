/** Which tool calls count as the same. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { callDigest } from "../../../piewfd/harnesses/pi/extension/conversation/call-digest.ts";

const digestOf = (text: string) => callDigest("bash", { command: "make" }, { content: [{ type: "text", text }] });

const STUCK = [
  ["1 failed in 0.42s", "1 failed in 12.07s"],
  ["real\t0m0.003s", "real\t1m2.110s"],
  ["✕ adds (3 ms)", "✕ adds (1.2 s)"],
  ["Wall time 0.1 seconds", "Wall time 0.3 seconds"],
  ["# duration_ms 41.5", "# duration_ms 39.25"],
  ["Time: 00:00.012", "Time: 00:01.300"],
  ["2027-01-04T17:03:59.120Z refused", "2027-01-04T17:04:02.007Z refused"],
  ['{"time":1799082239120}', '{"time":1799082242007}'],
  ["/tmp/pytest-of-me/pytest-7/test_a0", "/tmp/pytest-of-me/pytest-8/test_a0"],
  ["/tmp/tmp.Xk3aPq91Lm: not found", "/tmp/tmp.bbQzTTrwoe: not found"],
  ["Full output: /tmp/pi-bash-0a1b2c3d4e5f6071.log", "Full output: /tmp/pi-bash-ffe1b2c3d4e5f607.log"],
  ["<Job object at 0x7f3a2c1d9e50>", "<Job object at 0x7fb01d44a110>"],
  ["request 3f2a1b4c-0d5e-4f60-8a7b-9c0d1e2f3a4b", "request 77aa1b4c-1d5e-4f60-9a7b-9c0d1e2f3aff"],
  ["(node:4121) Warning", "(node:4188) Warning"],
];
const ADVANCING = [
  ["migrated 3 of 7", "migrated 4 of 7"],
  ["3 failed in 0.42s", "2 failed in 0.42s"],
  ["3 steps left", "2 steps left"],
  ["copied 3M rows", "copied 4M rows"],
  ["41.5% done", "42.5% done"],
  ["a.c:12:34: error", "a.c:13:34: error"],
  ["applied 20270104170359_users", "applied 20270104170412_users"],
  ["filled 2027-01-03", "filled 2027-01-04"],
  ["wrote /tmp/part-3.csv", "wrote /tmp/part-4.csv"],
  ["/tmp/project/module1.py is wrong", "/tmp/project/module2.py is wrong"],
];

test("output that differs only in a duration, a time or a temporary name is the same", () => {
  for (const [first = "", second = ""] of STUCK) assert.equal(digestOf(first), digestOf(second), first);
});

test("output that shows progress is not", () => {
  for (const [first = "", second = ""] of ADVANCING) assert.notEqual(digestOf(first), digestOf(second), first);
});

test("arguments count exactly, in any order", () => {
  assert.equal(callDigest("bash", { a: 1, b: 2 }, ""), callDigest("bash", { b: 2, a: 1 }, ""));
  assert.notEqual(callDigest("write", { content: "wait 1s" }, ""), callDigest("write", { content: "wait 2s" }, ""));
});
