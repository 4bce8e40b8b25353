/** What a person can do to a run. Each tells of its refusal, and gives whether it was done. */

/** @import { Lane, Methods, Obstacle, Summary } from "../types.d.ts" */
/** @import { Run } from "./run.js" */
import { dialog, toast } from "../base/controls.js";
import { addressOf, refresh } from "./polling.js";
import { call, Refusal } from "./source.js";

/** @type {Set<string>} So that a double click is one request. */
const underWay = new Set();

/**
 * @param {string} what
 * @param {() => Promise<unknown>} work
 */
async function attempt(what, work) {
  if (underWay.has(what)) return false;
  underWay.add(what);
  try {
    await work();
    return true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    toast(`${error.code}: ${error.message}`, "bad");
    return false;
  } finally {
    underWay.delete(what);
    refresh();
  }
}

/** @param {Summary} run */
export function pauseRun({ runId }) {
  return attempt(`pause ${runId}`, () => call("pause", { runId }));
}

/**
 * A raise is a proposal, which the person who typed it need not be asked about.
 * @param {Summary} run
 * @param {unknown} [budget]
 */
export function resumeRun({ runId }, budget) {
  return attempt(`resume ${runId}`, async () => {
    const { proposalId } = await call("resume", { runId, budget, foreground: false });
    if (proposalId) await call("respond", { runId, proposalId, approved: true });
  });
}

/** @param {Summary} run */
export async function stopRun({ runId, workflowName }) {
  const text = "Its agents and commands are ended. A retry reuses all that it has completed.";
  return (
    (await dialog(`Stop ${workflowName}?`, text, "Stop")) && attempt(`stop ${runId}`, () => call("stop", { runId }))
  );
}

/**
 * As its error advises: a plain retry would reuse the very answer that the script threw on.
 * @param {Run} run
 */
export function retryRun({ latest: { run }, lanes }) {
  const paths = /** @type {string[]} */ (run.error?.nextStep?.params.rerun ?? []);
  const advised = paths.flatMap((path) => lanes.get(path) ?? []);
  return advised.length ? rerunLanes(run, advised) : startRetry(run);
}

/**
 * @param {Summary} run
 * @param {string[]} [rerun]
 */
function startRetry({ runId, subagent, cwd, sessionId }, rerun) {
  return attempt(`retry ${runId}`, async () => {
    const started = subagent
      ? await call("subagent.retry", { runId, foreground: false }, { cwd, sessionId })
      : await call("retry", { runId, rerun, foreground: false });
    location.hash = addressOf(started.runId);
  });
}

/**
 * @param {Summary} run
 * @param {Lane[]} lanes
 */
export async function rerunLanes(run, lanes) {
  const [titles, paths] = [lanes.map(({ title }) => title), lanes.map(({ id }) => id)];
  const text = "A retry runs it anew, with all that depends on it, and rolls its worktree back. The rest is reused.";
  return (await dialog(`Run ${titles.join(", ")} again?`, text, "Run again")) && startRetry(run, paths);
}

/**
 * @param {Summary} run
 * @param {Lane} lane
 * @param {string} text
 */
export function steerAgent({ runId }, lane, text) {
  return attempt(`steer ${runId} ${lane.id}`, () => call("steer", { runId, agent: lane.id, text }));
}

/**
 * @param {Summary} run
 * @param {Obstacle} obstacle
 * @param {Pick<Methods["respond"][0], "approved" | "text">} answer
 */
export function respondTo({ runId }, { name, proposalId }, answer) {
  return attempt(`respond ${runId} ${name}`, async () => {
    const { accepted } = await call("respond", { runId, name, proposalId, ...answer });
    if (!accepted) toast("That had been answered already.", "bad");
  });
}
