/** The state that all panes are drawn from. */

/** @import { RunOverview } from "../types.d.ts" */
/** @import { Run } from "./run.js" */
/** @import { RpcError } from "./source.js" */

/** @typedef {"timeline" | "graph" | "changes" | "result" | "log"} Tab */

/** Returns the part of the state that is reset when another run is opened. */
export function initialRunView() {
  return {
    run: /** @type {Run | undefined} */ (undefined),
    /** The error that explains why there is no `run`. */
    loadError: /** @type {RpcError | undefined} */ (undefined),
    tab: /** @type {Tab} */ ("timeline"),
    /** The row that the cursor is on. */
    selected: "",
    isInspecting: false,
    /** The worktree whose diff the Changes tab shows. */
    worktree: /** @type {string | undefined} */ (undefined),
    /** The rows that the person has folded or unfolded. */
    toggled: /** @type {ReadonlySet<string>} */ (new Set()),
    search: "",
    onlyCritical: false,
    /** The period that is shown, unless that is the whole run. */
    zoom: /** @type {{from: number, to: number} | undefined} */ (undefined),
    costDimension: /** @type {"costUsd" | "tokens" | undefined} */ (undefined),
    isDrawerOpen: false,
  };
}

export const app = {
  connection: /** @type {"connecting" | "live" | "lost" | "locked"} */ ("connecting"),
  overviews: /** @type {RunOverview[]} */ ([]),
  /** How many ended runs are listed. */
  listLimit: 50,
  runFilter: "",
  runId: "",
  /** The inspector's preferred tab. */
  text: "transcript",
  ...initialRunView(),
};

let redraw = () => {};
let isDue = false;

/** @param {() => void} paint */
export function onUpdate(paint) {
  redraw = paint;
}

/**
 * Changes the state, and schedules one redraw for the next frame.
 * @param {Partial<typeof app>} [changes]
 */
export function update(changes) {
  Object.assign(app, changes);
  if (isDue) return;
  isDue = true;
  // A hidden tab gets no frames, but its title counts the runs that need a person.
  (document.hidden ? queueMicrotask : requestAnimationFrame)(() => {
    isDue = false;
    redraw();
  });
}
