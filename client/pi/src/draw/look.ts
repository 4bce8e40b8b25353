/** How each state looks, and how much it wants a person's attention. */

import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import type { Node, Summary, Tree, Usage } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded, type State } from "../states.ts";
import { whole } from "./figures.ts";
import { joined, type Paint } from "./text.ts";

/** What a picture depends on, beside the run. Only a live one has spinners that turn. */
export interface Look {
  paint: Paint;
  now: number;
  live: boolean;
}

/** With no daemon, clocks and spinners stand still. */
export function liveLook({ lostAt }: Session, paint: Paint): Look {
  return { paint, now: lostAt ?? Date.now(), live: lostAt === undefined };
}

export const NO_DAEMON = "No daemon is running. Runs go on once one is: piewfctl daemon start";

export const FRAME_MS = 125;
const SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";

/** In order of attention. A state with no glyph is at work. */
const STATES: Record<State, { word: string; colour: ThemeColor; glyph?: string }> = {
  awaiting_input: { word: "waits for you", colour: "warning", glyph: "?" },
  budget_exhausted: { word: "out of budget", colour: "warning", glyph: "!" },
  interrupted: { word: "interrupted", colour: "warning", glyph: "!" },
  paused: { word: "paused", colour: "warning", glyph: "‖" },
  pausing: { word: "pausing", colour: "warning" },
  retrying: { word: "retrying", colour: "warning" },
  running: { word: "running", colour: "accent" },
  waiting_for_child: { word: "waiting", colour: "muted" },
  queued: { word: "queued", colour: "dim", glyph: "○" },
  failed: { word: "failed", colour: "error", glyph: "✗" },
  stopped: { word: "stopped", colour: "muted", glyph: "■" },
  cancelled: { word: "cancelled", colour: "muted", glyph: "■" },
  completed: { word: "completed", colour: "success", glyph: "✓" },
};
const ATTENTION = Object.keys(STATES) as State[];

export function isAtWork(state: State): boolean {
  return !STATES[state].glyph;
}

/** Whether its picture changes by the clock alone. Work may go on while a question is open. */
export function isMoving(tree: Tree): boolean {
  return isAtWork(tree.run.state) || Boolean(tree.tally.running || tree.tally.retrying);
}

export function mark(state: State, look: Look): string {
  const { colour, glyph } = STATES[state];
  const spinner = look.live ? SPINNER.charAt(Math.floor(look.now / FRAME_MS) % SPINNER.length) : "●";
  return look.paint.fg(colour, glyph ?? spinner);
}

export function word(state: State, paint: Paint): string {
  return paint.fg(STATES[state].colour, STATES[state].word);
}

/** Unresolved runs by what they need, then the ended ones by when they ended. */
export function byAttention(a: Summary, b: Summary): number {
  const rank = (run: Summary) => (hasEnded(run.state) ? ATTENTION.length : ATTENTION.indexOf(run.state));
  return rank(a) - rank(b) || (hasEnded(a.state) ? b.updatedAt - a.updatedAt : b.createdAt - a.createdAt);
}

export function total(tally: Tree["tally"] = {}): number {
  return Object.values(tally).reduce((sum, amount) => sum + amount, 0);
}

export function tallyText(tally: Tree["tally"], paint: Paint): string {
  const counts = ATTENTION.map((state) => {
    const amount = tally[state as Node["state"]];
    return amount ? paint.fg(state === "failed" ? "error" : "muted", `${whole(amount)} ${STATES[state].word}`) : "";
  });
  return joined(counts, paint.fg("dim", " · "));
}

/** The clock of a run at work has gone on since its picture was taken. */
export function usageAt({ run, at }: Pick<Tree, "run" | "at">, now: number): Usage {
  return isAtWork(run.state) ? { ...run.usage, durationMs: run.usage.durationMs + Math.max(now - at, 0) } : run.usage;
}
