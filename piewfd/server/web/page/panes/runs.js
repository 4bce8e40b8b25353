/** Draws the sidebar's list of runs and subagents, those that need a person first. */

/** @import { RunOverview } from "../types.d.ts" */
import { button, iconButton } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { dollars, duration, whole } from "../base/formats.mjs";
import { icon, mark } from "../base/icons.js";
import { ago, folderName } from "../base/text.js";
import { blockerLabel, needLabel, SECTIONS, sectionOf } from "../data/attention.js";
import { addressOf, refresh } from "../data/polling.js";
import { app, update } from "../data/state.js";

/** @type {Element | null} The entry that was last scrolled into view. */
let revealed = null;

export function listedRuns() {
  const wanted = app.runFilter.toLowerCase();
  return app.overviews.filter(({ run }) =>
    `${run.workflowName} ${run.cwd} ${run.runId} ${run.state}`.toLowerCase().includes(wanted),
  );
}

export function listenToRuns() {
  const filter = /** @type {HTMLInputElement} */ (byId("run-filter"));
  filter.oninput = () => update({ runFilter: filter.value });
  const shut = () => update({ isDrawerOpen: false });
  byId("runs").onclick = ({ target }) => target instanceof Element && target.closest("a") && shut();
  patch(byId("brand"), icon("logo"), h("strong", "Trajectory"), iconButton("close", "Hide the runs", shut));
}

export function drawRuns() {
  const groups = Map.groupBy(listedRuns(), sectionOf);
  const hasMore = app.overviews.filter((overview) => sectionOf(overview) === 2).length >= app.listLimit;
  const showMore = () => {
    update({ listLimit: app.listLimit * 4 });
    refresh();
  };
  patch(
    byId("runs"),
    [...groups].flatMap(([rank, overviews]) => [
      h("h2", { "data-key": rank }, SECTIONS[rank], h("span", whole(overviews.length))),
      ...overviews.map(runEntry),
    ]),
    !groups.size && app.runFilter && h("p.quiet", "No run matches."),
    hasMore && button("Show older runs", showMore),
  );
  const current = byId("runs").querySelector("[aria-current]");
  if (current !== revealed) current?.scrollIntoView({ block: "nearest" });
  revealed = current;
}

/** @param {RunOverview} overview */
function runEntry(overview) {
  const { run, phase, running, obstacles = [] } = overview;
  const isOver = sectionOf(overview) === 2;
  const need = !isOver && needLabel(overview);
  const joined = (/** @type {unknown[]} */ ...parts) => parts.filter(Boolean).join(" · ");
  const doing = joined(obstacles[0] && blockerLabel(obstacles[0]), phase, running && `${running} at work`);
  const kind = (overview.legacy && "read-only") || (run.subagent && "subagent") || (run.simulated && "dry run");
  const about = joined(kind, run.nulls && `${whole(run.nulls)} returned null`, doing || folderName(run.cwd));
  const isCurrent = Boolean(app.runId) && run.runId.startsWith(app.runId);
  return h(
    "a.entry",
    { href: addressOf(run.runId), "data-key": run.runId, "aria-current": isCurrent ? "page" : undefined },
    mark(overview.displayState),
    h("span.name", { title: run.workflowName }, run.workflowName),
    h("span.figure", run.usage.costUsd > 0 && dollars(run.usage.costUsd)),
    h("span.about", { class: (need || run.nulls) && "wait" }, need || about),
    h("span.figure", isOver || need ? ago(run.updatedAt) : duration(run.usage.durationMs)),
  );
}
