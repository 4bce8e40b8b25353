/** The global keyboard shortcuts, the dialog that lists them, and the theme switch. No shortcut changes a run. */

import { dialog } from "../base/controls.js";
import { byId, h } from "../base/dom.js";
import { addressOf } from "../data/polling.js";
import { REPORT } from "../data/source.js";
import { app, update } from "../data/state.js";
import { zoomBy } from "../gantt/axis.js";
import { listedRuns } from "./runs.js";

const KEY_HELP = [
  ["[ ]", "Go to the previous or next run"],
  ["1 2 3 4 5", "Switch tabs"],
  ["g", "Go to the timeline's rows"],
  ["↑ ↓ j k", "Move; also PgUp, PgDn, Home, End"],
  ["← → h l", "Fold, unfold"],
  ["Enter Esc", "Open the details, close them"],
  ["n", "Go to the next running or failed row"],
  ["+ - 0", "Zoom in, zoom out, show all; also Ctrl and the wheel"],
  ["z", "Zoom to the row; also a double click"],
  ["Shift ← →", "Pan left or right; also a drag"],
  ["c", "Show only the critical path"],
  ["/", "Find a row"],
  ["t", "Switch between light and dark"],
];

export function showKeys() {
  const keycaps = (/** @type {string} */ keys) => keys.split(" ").map((key) => h("kbd", key));
  const rows = KEY_HELP.flatMap(([keys = "", effect]) => [h("dt", keycaps(keys)), h("dd", effect)]);
  dialog("Keys", h("dl.key-list", rows));
}

/** @param {number} step */
function goToRun(step) {
  const runs = listedRuns();
  const next = runs[runs.findIndex(({ run }) => run.runId === app.runId) + step];
  if (next) location.hash = addressOf(next.run.runId);
}

function goToRows() {
  update({ tab: "timeline" });
  requestAnimationFrame(() => byId("scroller").focus());
}

/** @type {Record<string, () => unknown>} */
const GLOBAL_KEYS = {
  "[": () => goToRun(-1),
  "]": () => goToRun(1),
  "+": () => zoomBy(1 / 2),
  "=": () => zoomBy(1 / 2),
  "-": () => zoomBy(2),
  0: () => update({ zoom: undefined }),
  c: () => update({ onlyCritical: !app.onlyCritical }),
  g: goToRows,
  t: switchTheme,
  "/": () => document.getElementById("search")?.focus(),
  "?": showKeys,
  Escape() {
    update({ isInspecting: false, isDrawerOpen: false });
    byId("scroller").focus();
  },
};

export function listenToKeys() {
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    const isTyping = target instanceof Element && target.matches("input, textarea") && key !== "Escape";
    const isChord = event.metaKey || event.ctrlKey || event.altKey;
    if (isTyping || isChord || event.defaultPrevented || document.querySelector("dialog[open]")) return;
    const tab = /^[1-9]$/.test(key) && byId("bar").querySelectorAll("[role=tab]")[Number(key) - 1];
    const effect = tab instanceof HTMLElement ? () => tab.click() : GLOBAL_KEYS[key];
    if (!effect) return;
    event.preventDefault();
    effect();
  });
}

const THEME_KEY = "theme";

/** Applies the theme that the person chose last. Until they choose, the page follows the system. */
export function restoreTheme() {
  if (!REPORT) document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
}

export function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = wanted === system ? "" : wanted;
  if (!REPORT) localStorage.setItem(THEME_KEY, dataset.theme); // A report may have no local storage.
}
