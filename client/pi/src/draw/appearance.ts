/** The glyph, word and colour of each state, and the order in which runs deserve a person's attention. */

import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import type { Node, Summary, Tree, Usage } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import { whole } from "./formats.mjs";
import { joined, type Paint } from "./text.ts";

export type DisplayState = NonNullable<Node["displayState"]> | Tree["displayState"];

/** The theme and the moment to draw with. Spinners turn only if `live` is set. */
export interface DrawOptions {
  paint: Paint;
  now: number;
  live: boolean;
}

/** Returns the options for a live display. While there is no daemon, its clocks and spinners stand still. */
export function liveDrawOptions({ lostAt }: Session, paint: Paint): DrawOptions {
  return { paint, now: lostAt ?? Date.now(), live: lostAt === undefined };
}

export const NO_DAEMON = "No daemon is running. Start one to continue the runs: piewfctl daemon start";

export const FRAME_MS = 125;
const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";

/** The states that most need attention come first. One with no glyph is drawn as a spinner. */
const STATES: Record<DisplayState, { word: string; colour: ThemeColor; glyph?: string }> = {
  awaiting_input: { word: "waits for you", colour: "warning", glyph: "?" },
  needs_person: { word: "needs you", colour: "warning", glyph: "!" },
  stalled: { word: "stalled", colour: "warning", glyph: "!" },
  looping: { word: "looping", colour: "warning", glyph: "!" },
  budget_exhausted: { word: "out of budget", colour: "warning", glyph: "!" },
  interrupted: { word: "interrupted", colour: "warning", glyph: "!" },
  paused: { word: "paused", colour: "warning", glyph: "‖" },
  pausing: { word: "pausing", colour: "warning" },
  retrying: { word: "retrying", colour: "warning" },
  running: { word: "running", colour: "accent" },
  waiting_for_child: { word: "waiting", colour: "muted" },
  waiting: { word: "waiting", colour: "warning", glyph: "○" },
  queued: { word: "queued", colour: "dim", glyph: "○" },
  failed: { word: "failed", colour: "error", glyph: "✗" },
  stopped: { word: "stopped", colour: "muted", glyph: "■" },
  cancelled: { word: "cancelled", colour: "muted", glyph: "■" },
  completed: { word: "completed", colour: "success", glyph: "✓" },
  reused: { word: "reused", colour: "success", glyph: "✓" },
};
const ATTENTION = Object.keys(STATES) as DisplayState[];

export function isAtWork(state: DisplayState): boolean {
  return !STATES[state].glyph;
}

/** Whether the run must be redrawn as time passes. Work may go on while a question is open. */
export function isMoving(tree: Tree): boolean {
  return isAtWork(tree.run.state) || Boolean(tree.working);
}

/** Draws a state's glyph, or the spinner. */
export function mark(state: DisplayState, look: DrawOptions): string {
  const { colour, glyph } = STATES[state];
  const spinner = look.live ? SPINNER.charAt(Math.floor(look.now / FRAME_MS) % SPINNER.length) : "●";
  return look.paint.fg(colour, glyph ?? spinner);
}

/** Draws a state's name in its colour. */
export function word(state: DisplayState, paint: Paint): string {
  return paint.fg(STATES[state].colour, STATES[state].word);
}

/** Orders runs: unfinished ones by how much they need a person, then ended ones, the latest first. */
export function byAttention(a: Summary, b: Summary): number {
  const rank = (run: Summary) => (hasEnded(run.state) ? ATTENTION.length : ATTENTION.indexOf(run.state));
  return rank(a) - rank(b) || (hasEnded(a.state) ? b.updatedAt - a.updatedAt : b.createdAt - a.createdAt);
}

/** Lists how many operations are in each state. */
export function tallyText(tally: Tree["tally"], paint: Paint): string {
  const counts = ATTENTION.map((state) => {
    const amount = tally[state as Node["state"]];
    return amount ? paint.fg(state === "failed" ? "error" : "muted", `${whole(amount)} ${STATES[state].word}`) : "";
  });
  return joined(counts, paint.fg("dim", " · "));
}

/** Returns a run's usage, adding the time that it has been at work since the snapshot. */
export function usageAt({ run, at }: Pick<Tree, "run" | "at">, now: number): Usage {
  return run.clockRunning ? { ...run.usage, durationMs: run.usage.durationMs + Math.max(now - at, 0) } : run.usage;
}
