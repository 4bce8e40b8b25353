/** Polls the daemon for the runs and the open timeline. The daemon keeps no session, so polling survives a restart. */

import { byAttention } from "./attention.js";
import { Run } from "./run.js";
import { call, isInactive, REPORT, RpcError, redeem } from "./source.js";
import { app, initialRunView, update } from "./state.js";

const LIVE_MS = 400;
const SLOW_MS = 1500;

/** @type {Set<() => void>} */
const sleepers = new Set();
let refreshes = 0;

/** Starts polling, or loads the embedded timeline if the page is a report. */
export async function startPolling() {
  if (REPORT) return update({ connection: "live", runId: REPORT.timeline.run.runId, run: new Run(REPORT.timeline) });
  await route();
  addEventListener("hashchange", route);
  document.addEventListener("visibilitychange", refresh);
  repeat(fetchRuns, () => SLOW_MS);
  repeat(fetchTimeline, () => (app.run && !isInactive(app.run.latest.run.state) ? LIVE_MS : SLOW_MS));
}

/** Polls at once instead of at the next interval. */
export function refresh() {
  refreshes++;
  for (const wake of sleepers) wake();
}

/** @param {string} runId */
export function addressOf(runId) {
  return `#${new URLSearchParams({ run: runId })}`;
}

/** Opens the run that the address names, after redeeming the address's ticket. */
async function route() {
  const given = new URLSearchParams(location.hash.slice(1));
  const [ticket, runId] = [given.get("ticket"), given.get("run") ?? ""];
  if (ticket) {
    history.replaceState(null, "", runId ? addressOf(runId) : "/");
    await redeem(ticket);
  }
  if (runId !== app.runId) update({ ...initialRunView(), runId });
  refresh();
}

/**
 * @param {() => Promise<void>} fetchOnce
 * @param {() => number} pause
 */
async function repeat(fetchOnce, pause) {
  for (;;) {
    const before = refreshes;
    await fetchOnce().catch((error) =>
      error instanceof RpcError ? update({ connection: error.connection ?? "lost" }) : reportError(error),
    );
    if (refreshes !== before) continue;
    const { promise, resolve } = /** @type {PromiseWithResolvers<void>} */ (Promise.withResolvers());
    const timer = setTimeout(resolve, document.hidden ? 4 * SLOW_MS : pause());
    sleepers.add(resolve);
    await promise;
    sleepers.delete(resolve);
    clearTimeout(timer);
  }
}

async function fetchRuns() {
  const overviews = (await call("trajectory.runs", { limit: app.listLimit })).sort(byAttention);
  update({ overviews, connection: "live" });
  if (!app.runId && overviews[0]) location.replace(addressOf(overviews[0].run.runId));
}

async function fetchTimeline() {
  const { runId, run } = app;
  if (!runId || (run && document.hidden)) return;
  try {
    const changes = await call("trajectory.timeline", { runId, after: run?.latest.seq ?? 0 });
    if (app.runId !== runId || app.run !== run) return;
    if (run && changes.seq < run.latest.seq) return update({ run: undefined }); // its log was restored from a backup
    run?.merge(changes);
    update({ run: run ?? new Run(changes), loadError: undefined, connection: "live" });
  } catch (error) {
    if (!(error instanceof RpcError) || error.connection) throw error;
    if (app.runId === runId) update({ run: undefined, loadError: error });
  }
}
