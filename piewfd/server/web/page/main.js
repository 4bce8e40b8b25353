/** Starts Trajectory, the web page. `data/` holds the state, `panes/` and `gantt/` draw it, and `base/` has helpers. */

import { byId, h, patch } from "./base/dom.js";
import { sectionOf } from "./data/attention.js";
import { startPolling } from "./data/polling.js";
import { REPORT } from "./data/source.js";
import { app, onUpdate, update } from "./data/state.js";
import { listenToGantt } from "./gantt/input.js";
import { drawBanners } from "./panes/banners.js";
import { drawContent } from "./panes/content.js";
import { drawHeader } from "./panes/header.js";
import { listenToKeys, restoreTheme } from "./panes/keys.js";
import { drawRuns, listenToRuns } from "./panes/runs.js";

function drawPage() {
  if (app.connection === "locked") Object.assign(app, { run: undefined, overviews: [] });
  const about = app.run?.latest.run ?? app.overviews.find(({ run }) => run.runId === app.runId)?.run;
  const needy = app.overviews.filter((overview) => sectionOf(overview) === 0).length;
  document.title = `${needy ? `(${needy}) ` : ""}${about ? `${about.workflowName} · ` : ""}Trajectory`;
  document.body.classList.toggle("drawer", app.isDrawerOpen);
  document.body.classList.toggle("still", Boolean(REPORT) || app.connection !== "live");
  byId("sidebar").hidden = Boolean(REPORT) || app.connection === "locked";
  const advice = "The daemon does not answer. The page will reconnect when it does. To start it: ";
  patch(byId("link"), app.connection === "lost" && [advice, h("code", "piewfctl ui")]);
  drawRuns();
  drawHeader(about);
  drawBanners();
  drawContent();
}

restoreTheme();
listenToRuns();
listenToGantt();
listenToKeys();
onUpdate(drawPage);
update();
startPolling();
