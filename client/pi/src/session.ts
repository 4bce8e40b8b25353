/** One Pi session's line to the daemon: all that the tools and the drawing share. It lasts until `session_shutdown`. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Context, Methods, Notices } from "./protocol.ts";

/** What the daemon says, and the one thing that it cannot. */
export type Tidings = Notices & { lost: null };

export interface Session {
  readonly id: string;
  /** Pi's context. It is stale once `signal` is aborted. */
  readonly ctx: ExtensionContext;
  readonly signal: AbortSignal;
  /** When the daemon went away, unless it is back. No run moves meanwhile. */
  readonly lostAt: number | undefined;

  /** Starts the daemon if need be, and rides out its restarts. A refusal is thrown as a `WorkflowError`. */
  call<M extends keyof Methods>(method: M, params: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]>;
  /** Who is asking, as of now. */
  context(): Context;
  /** Gives a function that stops listening. After each reconnection the daemon begins again with its welcome. */
  on<N extends keyof Tidings>(notice: N, listener: (params: Tidings[N]) => unknown): () => void;
  /** For work that no caller awaits, whose fault would take Pi down. It is skipped once the session is closed. */
  guard(work: () => unknown): void;
  /** For a last use of `ctx`. It is skipped if Pi has already dropped the session. */
  onClose(work: () => void): void;

  /** Whether a tool call is waiting for the run, and so draws it. */
  isAwaited(runId: string): boolean;
  /** Whether the call that waited for it ended first, and so left no picture of it. */
  isAbandoned(runId: string): boolean;
  /** Lets that tool call return, and leaves the run going. */
  moveToBackground(runId: string): Promise<void>;
  /** Tells other extensions that a dialog waits for the person, while it does. */
  blocked<T>(label: string, dialog: () => Promise<T>): Promise<T>;
}
