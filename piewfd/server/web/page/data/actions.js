/** The actions that a person can take on a run. Each shows its own error, and resolves to whether it succeeded. */

/** @import { Lane, Methods, Blocker, Summary } from "../types.d.ts" */
/** @import { Run } from "./run.js" */
import { dialog, toast } from "../base/controls.js";
import { addressOf, refresh } from "./polling.js";
import { call, RpcError } from "./source.js";

/** @type {Set<string>} The actions in progress, so that a double click sends one request. */
const inProgress = new Set();

/**
 * Does an action unless it is in progress already, and shows its error.
 * @param {string} what
 * @param {() => Promise<unknown>} work
 */
export async function perform(what, work) {
  if (inProgress.has(what)) return false;
  inProgress.add(what);
  try {
    await work();
    return true;
  } catch (error) {
    if (!(error instanceof RpcError)) throw error;
    toast(`${error.code}: ${error.message}`, "bad");
    return false;
  } finally {
    inProgress.delete(what);
    refresh();
  }
}

/** @param {Summary} run */
export function pauseRun({ runId }) {
  return perform(`pause ${runId}`, () => call("pause", { runId }));
}

/**
 * Resumes a run. A raised budget becomes a proposal, which is approved at once for the person who typed it.
 * @param {Summary} run
 * @param {unknown} [budget]
 */
export function resumeRun({ runId }, budget) {
  return perform(`resume ${runId}`, async () => {
    const { proposalId } = await call("resume", { runId, budget, foreground: false });
    if (proposalId) await call("respond", { runId, proposalId, approved: true });
  });
}

/** @param {Summary} run */
export async function stopRun({ runId, workflowName }) {
  const text = "Its agents and commands are ended. A retry reuses all that it has completed.";
  const isConfirmed = await dialog(`Stop ${workflowName}?`, text, "Stop");
  return isConfirmed && perform(`stop ${runId}`, () => call("stop", { runId }));
}

/**
 * Retries a run with the `--rerun` that its error advises, since a plain retry would fail in the same way.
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
  return perform(`retry ${runId}`, async () => {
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
  const text = "A retry reruns it and all that depends on it, and rolls back its worktree. The rest is reused.";
  return (await dialog(`Run ${titles.join(", ")} again?`, text, "Run again")) && startRetry(run, paths);
}

/**
 * @param {Summary} run
 * @param {Lane} lane
 * @param {string} text
 */
export function steerAgent({ runId }, lane, text) {
  return perform(`steer ${runId} ${lane.id}`, () => call("steer", { runId, agent: lane.id, text }));
}

/**
 * @param {Summary} run
 * @param {Blocker} blocker
 * @param {Pick<Methods["respond"][0], "approved" | "text">} answer
 */
export function respondTo({ runId }, { name, proposalId }, answer) {
  return perform(`respond ${runId} ${name}`, async () => {
    const { accepted } = await call("respond", { runId, name, proposalId, ...answer });
    if (!accepted) toast("That question has already been answered.", "bad");
  });
}
