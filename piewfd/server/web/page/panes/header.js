/** Draws the header: the run's name and state, its totals, its controls and its retries. */

/** @import { Run } from "../data/run.js" */
/** @import { Dimension, Summary, Timeline } from "../types.d.ts" */
import { button, iconButton } from "../base/controls.js";
import { byId, h, patch } from "../base/dom.js";
import { CACHE_NOT_COUNTED, cacheUseOf, gauge, newTokens } from "../base/formats.mjs";
import { mark, pill } from "../base/icons.js";
import { DIMENSIONS, dated, folderName } from "../base/text.js";
import { pauseRun, resumeRun, retryRun, stopRun } from "../data/actions.js";
import { addressOf } from "../data/polling.js";
import { hasEnded, REPORT } from "../data/source.js";
import { app, update } from "../data/state.js";
import { showKeys, switchTheme } from "./keys.js";

/** @param {Summary | undefined} about */
export function drawHeader(about) {
  const { run } = app;
  const overview = app.overviews.find((each) => each.run.runId === about?.runId);
  const state = about && pill((run?.latest ?? overview)?.displayState ?? about.state);
  const title = about && h("div.title", h("h1", { title: about.workflowName }, about.workflowName), state);
  const dimensions = /** @type {Dimension[]} */ (Object.keys(DIMENSIONS));
  const totals = about && dimensions.map((each) => total(each, about, run?.latest));
  const always = [iconButton("keys", "Keys (?)", showKeys), iconButton("theme", "Light or dark (t)", switchTheme)];
  patch(
    byId("head"),
    !REPORT && iconButton("menu", "Show the runs", () => update({ isDrawerOpen: true })),
    h("div.identity", title, about && byline(about, run?.latest)),
    totals && h("dl.totals", totals, cacheTotal(about)),
    h("div.controls", run && !REPORT && runControls(run), always),
    run && retries(run.latest),
  );
}

/** @param {Run} shown */
function runControls(shown) {
  const { latest } = shown;
  const { run, waitingOn = [] } = latest;
  if (hasEnded(run.state)) {
    const mayRetry = run.state !== "completed" || latest.nulls?.nextStep;
    return [mayRetry && button("Retry", () => retryRun(shown), { glyph: "reused", tone: "primary" })];
  }
  const mayResume = run.state === "pausing" || waitingOn.some(({ nextStep }) => nextStep && !nextStep.params.budget);
  return [
    mayResume && button("Resume", () => resumeRun(run), { glyph: "play", tone: "primary" }),
    ["running", "awaiting_input"].includes(run.state) && button("Pause", () => pauseRun(run), { glyph: "pause" }),
    button("Stop", () => stopRun(run), { glyph: "stop" }),
  ];
}

/**
 * @param {Summary} run
 * @param {Timeline} [timeline]
 */
function byline(run, timeline) {
  const parts = [
    h("code", { title: run.runId }, run.runId.slice(0, 8)),
    run.subagent && "subagent",
    run.simulated && "dry run",
    h("span", { title: run.cwd }, folderName(run.cwd)),
    dated(run.createdAt),
    timeline?.forkedFrom && h("span", "fork of ", runLink(timeline.forkedFrom)),
    timeline?.lands && h("span", "lands ", runLink(timeline.lands)),
    timeline?.description,
    REPORT && `report of ${dated(REPORT.timeline.at)}`,
  ];
  const spans = parts.map((part) => part && h("span", part));
  return h("p.byline", spans);
}

/** @param {string} runId */
export function runLink(runId) {
  const shortId = h("code", runId.slice(0, 8));
  return REPORT ? shortId : h("a", { href: addressOf(runId) }, shortId);
}

/**
 * @param {Dimension} dimension
 * @param {Summary} run
 * @param {Timeline} [timeline]
 */
function total(dimension, { usage }, timeline) {
  const { name, show } = DIMENSIONS[dimension];
  const { budget = {}, crossings = {} } = timeline ?? {};
  const crossed = Object.keys(crossings).filter((kind) => crossings[kind]?.includes(dimension));
  const measured = gauge(usage[dimension], budget[dimension] ?? {}, crossed);
  const tone = measured?.crossing === "soft" ? "wait" : measured?.crossing ? "bad" : "busy";
  const bar = measured && [
    h("span.limit", ` of ${show(measured.limit)}`),
    h(`span.gauge.${tone}`, h("i", { style: `width: ${Math.min(measured.percent, 100)}%` })),
  ];
  if (dimension !== "tokens") return h("div", h("dt", name), h("dd", show(usage[dimension]), bar));
  const heading = measured && usage.cache ? `${name}, ${CACHE_NOT_COUNTED}` : name;
  return h("div", h("dt", heading), h("dd", show(measured ? usage.tokens : newTokens(usage)), bar));
}

/** @param {Summary} run */
function cacheTotal({ usage }) {
  return usage.cache && h("div", h("dt", "Cache"), h("dd", h("span.minor", cacheUseOf(usage))));
}

/** @param {Timeline} timeline */
function retries({ run, family }) {
  const steps = family?.map(({ runId, state }, index) => {
    const place = { "aria-current": runId === run.runId ? "page" : undefined, title: runId };
    const name = index ? `Retry ${index}` : "First run";
    const href = REPORT ? undefined : addressOf(runId);
    return h(href ? "a.step" : "span.step", { href, ...place }, mark(state), name);
  });
  return steps && h("nav.retries", { "aria-label": "Retries" }, h("div", steps));
}
