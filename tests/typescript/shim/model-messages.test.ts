import assert from "node:assert/strict";
import { test } from "node:test";
import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { describe } from "../../../client/pi/src/daemon/errors.ts";
import {
  abortMessage,
  freeContextBytes,
  noticeMessage,
  resultNotes,
  withToolAdvice,
} from "../../../client/pi/src/delivery/model-messages.ts";
import { INLINE_LIMIT, type WorktreeSummary } from "../../../client/pi/src/protocol.ts";
import { questionNews, resultNews, summary } from "./fakes.ts";

const PLENTY = 1_000_000;

test("the free context leaves room for a reply, and is nothing if the usage is unknown", () => {
  const free = (tokens: number | null) =>
    freeContextBytes({
      model: { maxTokens: 100 },
      getContextUsage: () => ({ tokens, contextWindow: 1000 }),
    } as ExtensionContext);
  assert.deepEqual([free(400), free(null)], [2000, 0]);
});

test("a value is inlined only if it is small enough and fits in the context, counted in bytes", () => {
  const inlined = 'Workflow review (r1) completed: "é"';
  const news = resultNews({ value: "é", resultPath: "/runs/r1/result.json" });
  assert.equal(noticeMessage(news, inlined.length + 1), inlined);
  assert.match(noticeMessage(news, inlined.length), /"resultPath":"\/runs\/r1\/result.json"/);
  assert.match(noticeMessage(resultNews({ resultBytes: INLINE_LIMIT + 1 }), PLENTY), /"inlined":false/);
});

test("a failure is one bounded line of whole characters, with the call that retries it", () => {
  const error = { code: "AGENT_FAILED", message: `first\n  second ${"€".repeat(5000)}` };
  const message = noticeMessage(resultNews({ state: "failed", error, failedAt: "fix" }), PLENTY);
  assert.match(message, /^Workflow review \(r1\) failed at fix\. AGENT_FAILED: first second €+ \| /);
  assert.ok(message.includes('workflow_retry({ runId: "r1", expectedState: "failed" })'));
  assert.ok(Buffer.byteLength(message) < 2400);
});

test("a question comes with its choices and the call that answers it", () => {
  const lines = noticeMessage(questionNews({ kind: "ask", choices: ["yes"], freeform: true }), 0).split("\n");
  assert.equal(lines[1], 'Choices: ["yes"], or any other text');
  assert.ok(lines[2]?.endsWith('workflow_respond({ runId: "r1", name: "ship", text: "…" }).'));
  assert.match(noticeMessage(questionNews(), 0), /name: "ship", approved: true or false/);
});

test("advice names a tool instead of a command, even if the message was cut short", () => {
  const nextStep = { command: "piewfctl resume r1", method: "resume", params: { runId: "r1" } };
  const code = "INVALID_STATE";
  const advice = (message: string, beforeCommand: string) => withToolAdvice({ code, message, beforeCommand, nextStep });
  assert.deepEqual(advice("It is paused: piewfctl resume r1", "It is paused: "), {
    code,
    message: 'It is paused: workflow_resume({ runId: "r1" })',
  });
  assert.equal(advice("It is pau", "It is pau… ").message, 'It is pau… workflow_resume({ runId: "r1" })');
});

test("worktrees that wait or have landed are mentioned, up to a limit, with the call that lands them", () => {
  const waiting = { name: "a", path: "/w", branch: "fix", changed: true, landable: true, text: "it failed" };
  const landed = { ...waiting, landable: false, dropped: true, landed: { tip: "1", onto: "main", commit: "2" } };
  const notes = (worktrees: WorktreeSummary[]) => resultNotes({ runId: "r1", state: "completed", worktrees });
  assert.deepEqual(
    notes([
      { ...landed, text: "landed" },
      { ...waiting, changed: false },
    ]),
    ['Worktree "a": landed.'],
  );

  const many = notes(Array(500).fill(waiting));
  assert.equal(many[0], 'Worktree "a", in /w: it failed.');
  assert.deepEqual([many.length, many[20]], [22, "480 more worktrees are in workflow_status."]);
  assert.match(many[21] ?? "", /workflow_land\(\{ runId: "r1", check: "…" \}\), never git merge/);
});

test("an aborted call names the tools that suit its kind of run", () => {
  assert.match(abortMessage(summary(), "paused"), /workflow_resume.*workflow_stop/);
  assert.match(abortMessage(summary({ subagent: true }), "kept"), /subagents_stop\(\{ id: "r1" \}\)/);
});

test("an error's line number ends its first line, and is not mistaken for a line of a file that it names", () => {
  assert.equal(describe({ code: "E", message: "Bad.\nMore.", line: 3 }), "E: Bad. (line 3)\nMore.");
  assert.equal(describe({ code: "E", message: "See /a.md", line: 3 }), "E: See /a.md (line 3 of the workflow)");
});
