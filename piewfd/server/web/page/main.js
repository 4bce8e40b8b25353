/** Trajectory. `data/` knows, `panes/`, `gantt/` and `text/` draw, and `base/` is what they draw with. */

import { byId, h, patch } from "./base/dom.js";
import { rankOf } from "./data/attention.js";
import { follow } from "./data/polling.js";
import { REPORT } from "./data/source.js";
import { app, paintWith, update } from "./data/state.js";
import { wireGantt } from "./gantt/input.js";
import { drawAsks } from "./panes/asks.js";
import { drawHead } from "./panes/head.js";
import { wireKeys } from "./panes/keys.js";
import { drawRuns, wireRuns } from "./panes/runs.js";
import { drawStage } from "./panes/stage.js";
import { recallTheme } from "./panes/theme.js";

function drawPage() {
  if (app.link === "locked") Object.assign(app, { run: undefined, glances: [] });
  const about = app.run?.latest.run ?? app.glances.find(({ run }) => run.runId === app.runId)?.run;
  const needy = app.glances.filter((glance) => rankOf(glance) === 0).length;
  document.title = `${needy ? `(${needy}) ` : ""}${about ? `${about.workflowName} · ` : ""}Trajectory`;
  document.body.classList.toggle("drawer", app.isDrawerOpen);
  document.body.classList.toggle("still", Boolean(REPORT) || app.link !== "live");
  byId("sidebar").hidden = Boolean(REPORT) || app.link === "locked";
  const advice = [
    "The daemon does not answer. The page goes on by itself once it does: ",
    h("code", {}, "piewfctl ui"),
  ];
  patch(byId("link"), app.link === "lost" && advice);
  drawRuns();
  drawHead(about);
  drawAsks();
  drawStage();
}

recallTheme();
wireRuns();
wireGantt();
wireKeys();
paintWith(drawPage);
update();
follow();
