/** What an entry of a menu of actions is, and what it acts on. */

import type { TUI } from "@earendil-works/pi-tui";
import type { Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import type { StatusMessage } from "./screen.ts";

export interface ActionTarget {
  session: Session;
  tui: TUI;
  tree: Tree;
  /** Switches the dashboard to another run, or closes it. */
  goTo(runId: string | undefined): void;
}

export interface Action {
  /** The menu text. Escape codes are removed before it is drawn. */
  label: string;
  /** Distinguishes the action from another with the same label. */
  key?: string;
  run(): Promise<StatusMessage>;
}
