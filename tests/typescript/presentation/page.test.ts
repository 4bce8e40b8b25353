/** The parts of the web page that need no browser. */

import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import type { Lane, Timeline } from "../../../client/pi/src/protocol.ts";

// The modules read the JSON that the daemon embeds in the document as they load.
const embedded: Record<string, unknown> = { report: null, states: { ended: ["completed"], inactive: ["completed"] } };
const getElementById = (id: string) => ({ textContent: JSON.stringify(embedded[id]) });
Object.assign(globalThis, { document: { getElementById } });

const { progress } = await import("../../../piewfd/server/web/page/base/formats.mjs");
const { plain } = await import("../../../piewfd/server/web/page/base/text.js");
const { Run } = await import("../../../piewfd/server/web/page/data/run.js");
const { app, initialRunView } = await import("../../../piewfd/server/web/page/data/state.js");
const { percentIn, shownSpan } = await import("../../../piewfd/server/web/page/gantt/axis.js");
const { elapsed, rowsOf, timeSpent } = await import("../../../piewfd/server/web/page/gantt/rows.js");

beforeEach(() => void Object.assign(app, initialRunView()));

function lane(id: string, seq: number, more: Partial<Lane> = {}): Lane {
  return { id, seq, kind: "agent", title: id, state: "running", displayState: "running", stretches: [], ...more };
}

function timeline(seq: number, more: Partial<Timeline>, updatedAt = 0): Timeline {
  const usage = { tokens: 0, costUsd: 0, durationMs: 0, agentLaunches: 0 };
  const run = { runId: "run", workflowName: "flow", cwd: "/", runDirectory: "/", createdAt: 0, updatedAt, usage };
  return { run: { ...run, state: "completed" }, at: 0, seq, displayState: "completed", ...more };
}

function outline(run: InstanceType<typeof Run>): string[] {
  return rowsOf(run).map(({ depth, title }) => "  ".repeat(depth) + title);
}

function review() {
  const lanes = [
    lane("docs", 4, { parent: "review" }),
    lane("api", 3, { parent: "review", scope: ["backend"], follows: "plan" }),
    lane("review", 3, { kind: "scope", tally: { completed: 1, running: 1 } }),
    lane("plan", 2),
  ];
  return new Run(timeline(9, { lanes, last: "api", calls: [{ seq: 5, lane: "api", name: "grep", startedAt: 0 }] }));
}

test("lanes are nested as the daemon says, in the order in which they began", () => {
  const run = review();

  assert.deepEqual(outline(run), ["plan", "review", "  api", "  docs"]);
  assert.deepEqual(progress(rowsOf(run)[1]?.lane?.tally), { finished: 1, operations: 2 });
});

test("a lane moves when a later response gives it another parent", () => {
  const run = new Run(timeline(2, { lanes: [lane("a", 2, { scope: ["both"] })] }));
  assert.deepEqual(outline(run), ["a"]);

  const lanes = [lane("a", 2, { parent: "both" }), lane("both", 2), lane("b", 3, { parent: "both" })];
  run.merge(timeline(3, { lanes }));

  assert.deepEqual(outline(run), ["both", "  a", "  b"]);
});

test("groups start unfolded and tool calls folded", () => {
  const run = review();

  app.toggled = new Set(["api"]);
  assert.deepEqual(outline(run), ["plan", "review", "  api", "    grep", "  docs"]);
  app.toggled = new Set(["review"]);
  assert.deepEqual(outline(run), ["plan", "review"]);
});

test("a filter keeps the rows that match, with the rows around them", () => {
  const run = review();

  app.search = "BACKEND";
  assert.deepEqual(outline(run), ["review", "  api"]);
  Object.assign(app, { search: "", onlyCritical: true });
  assert.deepEqual(outline(run), ["plan", "review", "  api"]);
});

test("an unknown kind of operation gets an ordinary row", () => {
  const [row] = rowsOf(new Run(timeline(2, { lanes: [lane("docs", 2, { kind: "http", displayState: "reused" })] })));

  assert.deepEqual([row?.kind, row?.title, row?.state], ["http", "docs", "reused"]);
});

test("a lane's time is added up by what it was doing", () => {
  const stretches: Lane["stretches"] = [
    { doing: "queued", since: 0 },
    { doing: "running", since: 10 },
    { doing: "queued", since: 30 },
  ];

  assert.deepEqual(timeSpent(lane("a", 2, { stretches }), 35), { queued: 15, running: 20 });
});

test("a row's duration counts from its first start, as in the tree, and one that never started has none", () => {
  const stretches: Lane["stretches"] = [{ doing: "queued", since: 0 }];
  const lanes = [
    lane("limited", 2, { state: "completed", stretches, startedAt: 100, endedAt: 634 }),
    lane("busy", 3, { stretches, startedAt: 900 }),
    lane("deferred", 4, { state: "queued", stretches, startedAt: 100 }),
    lane("instant", 5, { state: "completed", stretches, endedAt: 5 }),
  ];

  const times = rowsOf(new Run(timeline(5, { lanes }))).map((row) => elapsed(row, 1000));

  assert.deepEqual(times, ["534ms", "100ms", "", ""]);
});

test("a night's wait leaves most of the axis to the work", () => {
  const night = 8 * 3_600_000;
  const span = shownSpan(
    new Run(timeline(2, { lulls: [{ seq: 2, since: 60_000, until: 60_000 + night }] }, night + 120_000)),
  );

  assert.deepEqual(
    [0, 60_000, 60_000 + night, 120_000 + night].map((moment) => Math.round(percentIn(span, moment))),
    [0, 44, 54, 98],
  );
});

test("a command's output loses colours and hyperlinks, and a progress bar becomes lines", () => {
  assert.equal(plain("\x1b[31m\x1b]8;;file:a.py\x1b\\a.py\x1b]8;;\x1b\\\x1b[m\r\n50%\r100%"), "a.py\n50%\n100%");
});
