/** All that the panes draw from. Whoever changes it calls `update`, and they are drawn again in the next frame. */

/** @import { Glance } from "../types.d.ts" */
/** @import { Run } from "./run.js" */
/** @import { Refusal } from "./source.js" */

/** @typedef {"timeline" | "graph" | "changes" | "result" | "log"} Tab */

/** What is forgotten when another run is chosen. */
export function freshView() {
  return {
    run: /** @type {Run | undefined} */ (undefined),
    /** Why there is no `run`. */
    refusal: /** @type {Refusal | undefined} */ (undefined),
    tab: /** @type {Tab} */ ("timeline"),
    /** The row that the cursor is on. */
    selected: "",
    isInspecting: false,
    /** The rows that the person has folded or unfolded. */
    toggled: /** @type {ReadonlySet<string>} */ (new Set()),
    search: "",
    onlyCritical: false,
    /** The time that is shown, unless it is all. */
    zoom: /** @type {{from: number, to: number} | undefined} */ (undefined),
    costDimension: /** @type {"costUsd" | "tokens" | undefined} */ (undefined),
    isDrawerOpen: false,
  };
}

export const app = {
  link: /** @type {"connecting" | "live" | "lost" | "locked"} */ ("connecting"),
  glances: /** @type {Glance[]} */ ([]),
  /** How many ended runs are listed. */
  listLimit: 50,
  runFilter: "",
  runId: "",
  /** The inspector's tab, where the row has it. */
  text: "transcript",
  ...freshView(),
};

let painter = () => {};
let isDue = false;

/** @param {() => void} paint */
export function paintWith(paint) {
  painter = paint;
}

/** @param {Partial<typeof app>} [changes] */
export function update(changes) {
  Object.assign(app, changes);
  if (isDue) return;
  isDue = true;
  // A hidden tab gets no frames, but its title counts the runs that need a person.
  (document.hidden ? queueMicrotask : requestAnimationFrame)(() => {
    isDue = false;
    painter();
  });
}
