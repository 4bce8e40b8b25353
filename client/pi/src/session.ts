/** What tools, screens and delivery need of a Pi session. It lasts until `session_shutdown`. */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Context, Methods, Notices, Summary } from "./protocol.ts";

/** The daemon's notifications, and `lost`, which is emitted when the connection drops. */
export type SessionEvents = Notices & { lost: null };
export type EventName = keyof SessionEvents;

/** How far Pi has got in starting a session. The entry point records it, since `LiveSession` is loaded later. */
export interface StartupState {
  readonly ctx: ExtensionContext;
  /** Whether this is the first session of the Pi process. */
  readonly isFirst: boolean;
  /** Whether every extension has handled `session_start`. */
  isReady: boolean;
  promptCount: number;
}

/** The runs that tool calls are waiting for. */
export interface ForegroundRuns {
  /** Whether a tool call is waiting for the run, and so draws it. */
  isAwaited(runId: string): boolean;
  /** Whether the tool call that waited for the run ended first, so that its result does not show the run. */
  isAbandoned(runId: string): boolean;
  /** Makes the tool call that waits for the run return. The run continues. */
  moveToBackground(runId: string): Promise<void>;
}

export interface Session {
  readonly id: string;
  readonly pi: ExtensionAPI;
  /** Pi's context. It is stale once `signal` is aborted. */
  readonly ctx: ExtensionContext;
  readonly signal: AbortSignal;
  readonly foreground: ForegroundRuns;
  /** When the connection was lost, or `undefined` while it is up. No run makes progress meanwhile. */
  readonly lostAt: number | undefined;

  /** Sends a request, starting the daemon or reconnecting as needed. An error response is thrown as `WorkflowError`. */
  call<M extends keyof Methods>(method: M, params: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]>;
  /** Builds the `context` parameter of a request from Pi's current state. */
  context(): Context;
  /** Builds the `context` of what the user does to a run, which may be another session's. Never use it for the model. */
  userContext(run: Summary): Context;
  /** Listens until `until` is aborted or the returned function is called. Each connection begins with a welcome. */
  on<N extends EventName>(event: N, listener: (params: SessionEvents[N]) => unknown, until?: AbortSignal): () => void;
  /** Runs work that nobody awaits, and shows its error instead of crashing Pi. Does nothing once closed. */
  guard(work: () => unknown): void;
  /** Runs `work` as the session closes, unless Pi has already invalidated `ctx`. */
  onClose(work: () => void): void;
  /** Runs a dialog, and tells other extensions for its duration that Pi is waiting for the user. */
  whileBlocked<T>(label: string, dialog: () => Promise<T>): Promise<T>;
}
