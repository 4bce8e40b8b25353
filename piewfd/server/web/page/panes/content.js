/** Draws a run's tabs and the content of the chosen one, or explains why there is no run to show. */

/** @import { Run } from "../data/run.js" */
/** @import { Tab } from "../data/state.js" */
import { notice, tabs } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { count } from "../base/formats.mjs";
import { clock, plain } from "../base/text.js";
import { call } from "../data/source.js";
import { app, update } from "../data/state.js";
import { drawGantt, ganttTools } from "../gantt/chart.js";
import { diffView, fetchDiff } from "./diff.js";
import { drawInspector } from "./inspector.js";
import { artifactView, Reader } from "./reader.js";
import { drawWorktrees } from "./worktrees.js";

const MOST_LOG_LINES = 2000;
const sheet = new Reader(byId("sheet"));

export function drawContent() {
  const { run, tab } = app;
  byId("blank").hidden = Boolean(run);
  byId("gantt").hidden = !run || tab !== "timeline";
  byId("sheet").hidden = !run || tab === "timeline";
  patch(byId("bar"), run && [tabs(tabsOf(run), tab, (tab) => update({ tab })), tab === "timeline" && ganttTools()]);
  if (byId("sheet").hidden) sheet.clear();
  drawInspector();
  drawWorktrees();
  if (!run) patch(byId("blank"), emptyNotice());
  else if (tab === "timeline") drawGantt(run);
  else drawTextTab(run, tab);
}

/**
 * @param {Run} run
 * @returns {[Tab, string][]}
 */
function tabsOf({ latest }) {
  /** @type {[Tab, string, unknown][]} */
  const all = [
    ["timeline", "Timeline", true],
    ["graph", "Graph", latest.graphSeq],
    ["changes", "Changes", latest.worktrees?.some((each) => each.changed)],
    ["result", "Result", latest.run.state === "completed"],
    ["log", "Log", true],
  ];
  return all.flatMap(([tab, label, isThere]) => (isThere ? [[tab, label]] : []));
}

/**
 * @param {Run} run
 * @param {Tab} tab
 */
function drawTextTab(run, tab) {
  const runId = run.id;
  const subject = `${runId} ${tab}`;
  if (tab === "log") sheet.show(subject, run.lines.length, async () => logView(run));
  if (tab === "result")
    sheet.show(subject, 0, async () => artifactView(await call("artifact", { runId, kind: "result", render: true })));
  if (tab === "changes") {
    const { worktree } = app;
    const fetchView = async () => diffView(await fetchDiff(runId, `@${worktree}`), worktree);
    sheet.show(`${subject} ${worktree}`, run.latest.commits, fetchView);
  }
  if (tab === "graph") {
    sheet.show(subject, run.latest.graphSeq, async () => {
      const { svg } = await call("trajectory.picture", { runId });
      const src = `data:image/svg+xml,${encodeURIComponent(svg)}`; // as an image, it can run and load nothing
      const picture = h("img.picture", { src, alt: "The graph, with each node's state and the edges that were taken" });
      return h("label.drawing", h("span", h("input", { type: "checkbox" }), "Full size"), picture);
    });
  }
}

/** @param {Run} run */
function logView({ lines }) {
  const hidden = lines.length - MOST_LOG_LINES;
  const shown = lines
    .slice(-MOST_LOG_LINES)
    .map(({ at, source, text }) => h(`li.${source}`, h("time", clock(at)), h("span", plain(text))));
  return h("ol.log", hidden > 0 && h("li.run", `piewfctl events has ${count(hidden, "earlier line")}.`), shown);
}

function emptyNotice() {
  const { connection, loadError, runId } = app;
  const [ui, launch] = [h("code", "piewfctl ui"), h("code", "piewfctl run FILE")];
  if (connection === "locked")
    return notice("This browser is not logged in", "Run ", ui, " and open the address that it prints.");
  if (loadError && app.overviews.some(({ run, legacy }) => legacy && run.runId === runId)) {
    const advice = h("code", `piewfctl status ${runId.slice(0, 8)}`);
    const cause = "pi-extensible-workflows made it, so it has no timeline. For its agents: ";
    return notice("This run is read-only", cause, advice);
  }
  if (loadError) return notice("This run has no timeline", h("code", loadError.code), ` ${loadError.message}`);
  if (connection !== "live" || runId) return h("p.quiet.late", "Loading…");
  return notice("No runs yet", "Start one with ", launch, ", or ask Pi for a workflow. It appears here by itself.");
}
