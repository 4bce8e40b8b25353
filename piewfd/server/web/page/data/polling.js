/** Keeps the state fresh. The daemon remembers nothing of a page, so after its restart the next question just works. */

import { byAttention } from "./attention.js";
import { Run } from "./run.js";
import { call, REPORT, Refusal, redeem } from "./source.js";
import { app, freshView, update } from "./state.js";
import { isAtRest } from "./vocabulary.js";

const LIVE_MS = 400;
const SLOW_MS = 1500;

/** @type {Set<() => void>} */
const sleepers = new Set();
let nudges = 0;

export async function follow() {
  if (REPORT) return update({ link: "live", runId: REPORT.timeline.run.runId, run: new Run(REPORT.timeline) });
  await route();
  addEventListener("hashchange", route);
  document.addEventListener("visibilitychange", refresh);
  repeat(fetchRuns, () => SLOW_MS);
  repeat(fetchTimeline, () => (app.run && !isAtRest(app.run.latest.run.state) ? LIVE_MS : SLOW_MS));
}

/** Asks now. */
export function refresh() {
  nudges++;
  for (const wake of sleepers) wake();
}

/** @param {string} runId */
export function addressOf(runId) {
  return `#${new URLSearchParams({ run: runId })}`;
}

async function route() {
  const given = new URLSearchParams(location.hash.slice(1));
  const [ticket, runId] = [given.get("ticket"), given.get("run") ?? ""];
  if (ticket) {
    history.replaceState(null, "", runId ? addressOf(runId) : "/");
    await redeem(ticket);
  }
  if (runId !== app.runId) update({ ...freshView(), runId });
  refresh();
}

/**
 * @param {() => Promise<void>} fetchNews
 * @param {() => number} pause
 */
async function repeat(fetchNews, pause) {
  for (;;) {
    const before = nudges;
    await fetchNews().catch((error) =>
      error instanceof Refusal ? update({ link: error.link ?? "lost" }) : reportError(error),
    );
    if (nudges !== before) continue;
    const { promise, resolve } = /** @type {PromiseWithResolvers<void>} */ (Promise.withResolvers());
    const timer = setTimeout(resolve, document.hidden ? 4 * SLOW_MS : pause());
    sleepers.add(resolve);
    await promise;
    sleepers.delete(resolve);
    clearTimeout(timer);
  }
}

async function fetchRuns() {
  const glances = (await call("trajectory.runs", { limit: app.listLimit })).sort(byAttention);
  update({ glances, link: "live" });
  if (!app.runId && glances[0]) location.replace(addressOf(glances[0].run.runId));
}

async function fetchTimeline() {
  const { runId, run } = app;
  if (!runId || (run && document.hidden)) return;
  try {
    const news = await call("trajectory.timeline", { runId, after: run?.latest.seq ?? 0 });
    if (app.runId !== runId || app.run !== run) return;
    if (run && news.seq < run.latest.seq) return update({ run: undefined }); // its log was restored from a backup
    run?.absorb(news);
    update({ run: run ?? new Run(news), refusal: undefined, link: "live" });
  } catch (error) {
    if (!(error instanceof Refusal) || error.link) throw error;
    if (app.runId === runId) update({ run: undefined, refusal: error });
  }
}
