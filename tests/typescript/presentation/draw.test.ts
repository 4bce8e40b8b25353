/** How the Pi extension lays out the trees that the daemon sends. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { visibleWidth } from "@earendil-works/pi-tui";
import { isMoving } from "../../../client/pi/src/draw/appearance.ts";
import { card, cards } from "../../../client/pi/src/draw/card.ts";
import { budgetRows, budgetText, spent } from "../../../client/pi/src/draw/figures.ts";
import { isOpenQuestion } from "../../../client/pi/src/draw/rows.ts";
import { NO_COLOR, oneLine } from "../../../client/pi/src/draw/text.ts";
import type { Node, Summary, Tree } from "../../../client/pi/src/protocol.ts";

const NOW = 1_000_000;
const LOOK = { paint: NO_COLOR, now: NOW, live: false };
const USAGE = { tokens: 0, costUsd: 0, durationMs: 0, agentLaunches: 0 };

function node(title: string, more: Partial<Node> = {}): Node {
  return { id: title, kind: "agent", title, state: "running", ...more };
}

function tree(nodes: Node[], more: Partial<Tree> = {}, about: Partial<Summary> = {}): Tree {
  const places = { runId: "run", cwd: "/", runDirectory: "/", createdAt: 0, updatedAt: 0 };
  const run: Summary = { ...places, workflowName: "flow", state: "running", usage: USAGE, ...about };
  const accounting = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, cost: 0, reasoning: 0 };
  return { run, at: NOW, displayState: run.state, foreground: false, accounting, tally: {}, nodes, ...more };
}

function squeezed(lines: string[]): string[] {
  return lines.map((line) => line.replace(/ +/g, " ").trim());
}

test("a row is marked by its display state, not by its status", () => {
  const question = node("ship", { kind: "checkpoint", state: "paused", displayState: "awaiting_input" });
  const holder = node("release", { kind: "function", displayState: "awaiting_input", tally: { paused: 1 } });
  const tests = node("tests", { state: "completed", displayState: "failed" });

  const lines = card(tree([tests, { ...holder, children: [question] }], { displayState: "needs_person" }), LOOK, 80, 9);

  assert.deepEqual(squeezed(lines), ["! flow needs you 0s", "├ ✗ tests", "└ ? release 0/1", "└ ? ship"]);
  assert.deepEqual([question, holder].map(isOpenQuestion), [true, false]);
});

test("the times in a row's activity keep counting after the daemon sent them", () => {
  const silent = node("slow", { activity: [{ text: "silent for", tone: "warning", since: NOW - 600_000 }] });
  const timer = node("cool", { kind: "wait", activity: [{ text: "waits", until: NOW + 90_500 }] });

  const [, ...lines] = card(tree([silent, timer]), { ...LOOK, now: NOW + 30_000 }, 80, 9);

  assert.deepEqual(squeezed(lines), ["├ ● slow silent for 10m 30s", "└ ● cool waits 1m 01s more"]);
});

test("an unknown kind of operation gets an ordinary row", () => {
  const fetch = node("docs", { kind: "http", startedAt: NOW - 2000, activity: [{ text: "http" }] });

  assert.equal(squeezed(card(tree([fetch]), LOOK, 80, 9))[1], "└ ● docs http 2s");
});

test("a tree that was saved without display states is drawn by its statuses", () => {
  const saved = JSON.stringify(
    tree([node("plan", { state: "completed" })], {}, { state: "completed" }),
    (key, value) => (key === "displayState" ? undefined : value),
  );

  assert.deepEqual(squeezed(card(JSON.parse(saved), LOOK, 80, 9)), ["✓ flow completed 0s", "└ ✓ plan"]);
});

test("a short card keeps what is stalled, at work or failed, and counts the rest", () => {
  const done = ["a", "b", "c"].map((title) => node(title, { state: "completed" }));
  const nodes = [...done, node("bad", { state: "failed" }), node("busy"), node("mute", { displayState: "stalled" })];

  const [, ...lines] = card(tree(nodes, { tally: { completed: 3, failed: 1, running: 2 } }), LOOK, 80, 5);

  assert.deepEqual(squeezed(lines), ["├ ✗ bad", "├ ● busy", "└ ! mute", "… 3 more"]);
});

test("runs that need a person come first when not all fit", () => {
  const states = ["running", "running", "awaiting_input"] as const;
  const trees = states.map((state) => tree([], {}, { state, workflowName: state }));

  assert.deepEqual(squeezed(cards(trees, LOOK, 80, 2)), ["? awaiting_input waits for you 0s", "… 2 more runs"]);
});

test("a run that waits for an answer is redrawn only while other work goes on", () => {
  const waiting = (working: number) => tree([], { working, tally: { running: 1 } }, { state: "awaiting_input" });

  assert.deepEqual([waiting(0), waiting(1)].map(isMoving), [false, true]);
});

test("a run's line counts what failed as finished, and its clock runs only if the daemon says so", () => {
  const line = (clockRunning: boolean) => {
    const run = tree([], { tally: { completed: 1, failed: 2, queued: 3 } }, { clockRunning });
    return squeezed(card(run, { ...LOOK, now: NOW + 15_000 }, 80, 9))[0];
  };

  assert.deepEqual([false, true].map(line), ["● flow running 3/6 2 failed 0s", "● flow running 3/6 2 failed 15s"]);
});

test("users' text loses its escape codes, and never makes a line too wide", () => {
  const title = `\x1b]8;;x\x07link\x1b]8;;\x07 \x1b[31m\u202e${"漢字".repeat(40)}`;
  assert.ok(oneLine(title).startsWith("link \ufffd漢字"));

  for (const width of [23, 41, 80]) {
    for (const line of card(tree([node(title, { activity: [{ text: title }] })]), LOOK, width, 9)) {
      assert.ok(visibleWidth(line) <= width && !line.includes("\x1b"), line);
    }
  }
});

test("a budget has a gauge for each limited dimension", () => {
  const budget = { tokens: { soft: 1000, hard: 4000 }, costUsd: { soft: 0.05 } };
  const usage = { ...USAGE, tokens: 2000, costUsd: 0.0125 };

  assert.deepEqual(squeezed(budgetRows(tree([], { budget, crossings: { soft: ["tokens"] } }), usage, NO_COLOR)), [
    "tokens ━━━━━━────── 50% · 2,000 of 4,000 past the soft limit",
    "cost ━━━───────── 25% · $0.0125 of $0.05 (soft)",
  ]);
  assert.equal(budgetText(budget), "tokens 1,000 (soft), tokens 4,000, cost $0.05 (soft)");
});

test("new input counts though it is written to the cache, and a budget says that it leaves that out", () => {
  const accounting = { input: 24, output: 400, cacheRead: 0, cacheWrite: 93_552, cost: 0.36, reasoning: 0 };
  const usage = { ...USAGE, tokens: 424, costUsd: 0.36, cache: { read: 0, write: 93_552, uncached: 24 } };
  const run = tree([node("read", { accounting })], { budget: { tokens: { hard: 1000 } } }, { usage });

  assert.deepEqual(squeezed(card(run, LOOK, 80, 9)), [
    "● flow running 94k tok $0.36 0s",
    "└ ● read 94k tok $0.36",
    "tokens ━━━━━─────── 42% · 424 of 1,000 · not counting the cache",
    "cache 0 read, 93.6k written, 0% hit rate",
  ]);
  assert.equal(spent(usage), "94k tok · $0.36 · 0s · cache 0 read, 93.6k written, 0% hit rate");
});
