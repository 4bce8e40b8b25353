/** Draws the inspector: the selected row's facts, its texts and a form to steer an agent. */

/** @import { Child } from "../base/dom.js" */
/** @import { Run } from "../data/run.js" */
/** @import { Row } from "../gantt/rows.js" */
/** @import { Lane } from "../types.d.ts" */
import { button, iconButton, tabs, textForm } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { cacheUseOf, compact, dollars, duration, progress, whole } from "../base/formats.mjs";
import { pill } from "../base/icons.js";
import { clock, plain } from "../base/text.js";
import { rerunLanes, steerAgent } from "../data/actions.js";
import { call, hasEnded, REPORT } from "../data/source.js";
import { app, update } from "../data/state.js";
import { elapsed, isGroup, rowsOf, timeSpent } from "../gantt/rows.js";
import { diffView, fetchDiff } from "./diff.js";
import { runLink } from "./header.js";
import { artifactView, Reader } from "./reader.js";

/** @typedef {NonNullable<Lane["artifacts"]>[number] | "diff"} TextKind */

/** @type {[TextKind, string][]} */
const TEXT_TABS = [
  ["transcript", "Transcript"],
  ["prompt", "Prompt"],
  ["result", "Result"],
  ["command", "Command"],
  ["context", "Context"],
  ["diff", "Diff"],
  ["systemPrompt", "System"],
];

const reading = new Reader(byId("reading"));

export function drawInspector() {
  const { run } = app;
  const row = run && app.isInspecting && app.tab === "timeline" && rowsOf(run).find(({ id }) => id === app.selected);
  byId("inspector").hidden = !row;
  if (!run || !row) return reading.clear();

  const lane = row.lane ?? run.lanes.get(row.call?.lane ?? "");
  const offered = lane ? textsOf(lane) : [];
  const kind = (offered.find(([each]) => each === app.text) ?? offered[0])?.[0];
  const about = run.latest.run;
  const mayRerun =
    !REPORT && hasEnded(about.state) && !about.subagent && row.lane?.state === "completed" && !isGroup(row);
  const close = iconButton("close", "Close the details (Esc)", () => update({ isInspecting: false }));
  const facts = factsOf(run, row).flatMap(([name, value]) => (value ? [h("dt", name), h("dd", value)] : []));
  patch(
    byId("facts"),
    h("div.title", h("h2", row.title), close),
    h(
      "div.badges",
      pill(row.state),
      row.isCritical && h("span.pill.crit", "Critical path"),
      mayRerun && lane && button("Run again", () => rerunLanes(about, [lane]), { glyph: "reused" }),
    ),
    h("dl.facts", facts),
    row.lane?.error && h("p.error", h("code", row.lane.error.code), ` ${plain(row.lane.error.message)}`),
    row.kind === "tool" && h("p.quiet", "A tool's arguments and result are private."),
    kind && tabs(offered, kind, (text) => update({ text })),
  );
  const maySteer = !REPORT && lane?.kind === "agent" && !hasEnded(lane.state);
  const label = "Steer the agent: it reads this before its next turn";
  const form = maySteer && textForm(`${run.id} ${lane.id}`, label, "Send", (text) => steerAgent(about, lane, text));
  patch(byId("steering"), form);
  if (lane && kind) readText(run, lane, kind);
  else reading.clear();
}

/**
 * @param {Lane} lane
 * @returns {[TextKind, string][]}
 */
function textsOf({ kind, artifacts = [], change }) {
  const there = TEXT_TABS.filter(([each]) => (each === "diff" ? change : artifacts.includes(each)));
  return there.map(([each, label]) => [each, kind === "shell" && each === "result" ? "Output" : label]);
}

/**
 * @param {Run} run
 * @param {Lane} lane
 * @param {TextKind} kind
 */
function readText(run, lane, kind) {
  const runId = run.id;
  // A running command's output grows without any event.
  const isPrinting = lane.kind === "shell" && lane.state === "running" && kind === "result";
  const grows = kind === "transcript" || kind === "result" || kind === "diff";
  const version = isPrinting ? run.latest.at : grows && run.revisions.get(lane.id);
  reading.show(`${runId} ${lane.id} ${kind}`, version, async () =>
    kind === "diff"
      ? diffView(await fetchDiff(runId, lane.change))
      : artifactView(await call("artifact", { runId, kind, path: lane.id, render: true })),
  );
}

/**
 * @param {Run} run
 * @param {Row} row
 * @returns {[string, Child | 0][]}
 */
function factsOf(run, row) {
  const { lane, start } = row;
  const [{ operations, finished }, cost] = [progress(lane?.tally), lane?.cost];
  const began = `${clock(start)}, ${duration(start - run.latest.run.createdAt)} into the run`;
  if (!lane || isGroup(row)) {
    return [
      ["Began", began],
      ["Time", elapsed(row, run.now)],
      ["Finished", operations && `${whole(finished)} of ${whole(operations)}`],
      ["Cost", cost && dollars(cost)],
    ];
  }
  const { accounting: used, attempts = 0 } = lane;
  const times = Object.entries(timeSpent(lane, run.now)).map(([doing, time]) => `${duration(time)} ${doing}`);
  const hasExited = lane.kind === "shell" && lane.state === "completed";
  const tokens = used && `${compact(used.input + used.cacheWrite)} tokens in, ${compact(used.output)} out`;
  return [
    ["Reused from", lane.reusedFrom && runLink(lane.reusedFrom)],
    ["Began", began],
    ["Time", !lane.reusedFrom && times.join(", ")],
    ["Model", lane.model],
    ["Role", lane.role],
    ["Attempts", attempts > 1 && whole(attempts)],
    ["Cost", used ? `${dollars(used.cost)}, ${tokens}` : cost && dollars(cost)],
    ["Cache", used && cacheUseOf(used)],
    ["Exit code", hasExited && String(lane.exitCode ?? "none: a signal ended it")],
    ["Variables", lane.variables?.join(", ")],
    ["Answer", lane.answer],
    ["Steered", lane.steering?.join("\n")],
    ["Queue", lane.queue],
    ["Worker", lane.worker],
    ["Worktree", lane.worktree],
    ["Path", h("code", lane.id)],
  ];
}
