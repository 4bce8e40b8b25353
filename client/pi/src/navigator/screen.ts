/** Shows a screen in a frame, and keeps its data fresh. A screen replaces the editor, and stacks with Pi's dialogs. */

import { setTimeout as sleep } from "node:timers/promises";
import type { KeybindingsManager, Theme } from "@earendil-works/pi-coding-agent";
import { type KeyId, matchesKey, type TUI, visibleWidth } from "@earendil-works/pi-tui";
import { messageOf } from "../daemon/errors.ts";
import { type DrawOptions, FRAME_MS, liveDrawOptions, NO_DAEMON } from "../draw/appearance.ts";
import { clip, pad, wrapped } from "../draw/text.ts";
import { coverWidget } from "../draw/widget.ts";
import type { Summary } from "../protocol.ts";
import type { Session } from "../session.ts";

/** The rows taken by Pi's footer and the gap above the editor. */
const RESERVED_ROWS = 5;

const LOST = { text: NO_DAEMON, colour: "warning" } as const;

const KEYS = {
  up: ["k"],
  down: ["j"],
  left: ["left", "h"],
  right: ["right", "l"],
  pageUp: ["ctrl+u"],
  pageDown: ["ctrl+d"],
  first: ["home", "g"],
  last: ["end", "shift+g"],
  actions: ["a", "shift+a"],
  details: ["tab"],
  next: ["n"],
  previous: ["p"],
  editor: ["e"],
  cancel: ["q"],
} satisfies Record<string, KeyId[]>;
const PI_BOUND_KEYS = ["up", "down", "pageUp", "pageDown", "confirm", "cancel"] as const;

const SCREEN_MARKER = Symbol("screen");

/** Whether the component is one that `showScreen` made. */
export function isScreen(component: object): boolean {
  return SCREEN_MARKER in component;
}

export type Key = keyof typeof KEYS | (typeof PI_BOUND_KEYS)[number];

/** What each key does, for the footer. A key with no text is left out. */
export type Hints = Record<string, string | false>;

export interface Screen {
  /** Returns the title. Like all text that a screen returns, it must be free of untrusted escape codes. */
  title(): string;
  /** Returns at most `height` lines. */
  body(look: DrawOptions, width: number, height: number): string[];
  hints(): Hints;
  press(key: Key | undefined, data: string): void;
  /** Whether it must be drawn again as time passes. */
  isMoving?(): boolean;
  /** Whether letter keys are typed text rather than commands. */
  takesText?: boolean;
}

/** The services that the frame provides to its screen. */
export interface Frame<T> {
  tui: TUI;
  theme: Theme;
  /** Aborted when the screen closes. */
  signal: AbortSignal;
  close(result?: T): void;
  /** Runs `work`, and shows its message or error. Keys other than Escape are ignored meanwhile. */
  runAction(work: () => Promise<StatusMessage>): void;
  showError(error: unknown): void;
}

/** A sentence to show the user after an action, if there is one. */
// biome-ignore lint/suspicious/noConfusingVoidType: work that says nothing need not return `undefined`
export type StatusMessage = string | undefined | void;

export interface ScreenOptions {
  signal?: AbortSignal;
  /** What Pi is waiting for, for a terminal that shows when the user is needed. */
  blocked?: { kind: "question" | "permission"; message: string };
}

/** Shows the screen that `make` builds until it closes. Returns its result, or `undefined` if it was dismissed. */
export function showScreen<T = void>(session: Session, options: ScreenOptions, make: (frame: Frame<T>) => Screen) {
  const closing = new AbortController();
  const dismissed = AbortSignal.any([session.signal, ...(options.signal ? [options.signal] : [])]);
  if (dismissed.aborted) return Promise.resolve(undefined);

  return session.ctx.ui.custom<T | undefined>(
    (tui, theme, bindings, done) => {
      let note: { text: string; colour: "success" | "error" } | undefined;
      let busy = false;
      let timer: NodeJS.Timeout | undefined;
      const frame: Frame<T> = {
        tui,
        theme,
        signal: closing.signal,
        close(result) {
          closing.abort();
          done(result);
        },
        showError(error) {
          note = { text: messageOf(error), colour: "error" };
          tui.requestRender();
        },
        runAction(work) {
          busy = true;
          work()
            .then((text) => (note = text ? { text, colour: "success" } : undefined), frame.showError)
            .finally(() => {
              busy = false;
              tui.requestRender();
            });
        },
      };
      const screen = make(frame);
      coverWidget(session, closing.signal);
      session.on("lost", () => tui.requestRender(), closing.signal);
      dismissed.addEventListener("abort", () => frame.close(), { signal: closing.signal });

      return {
        [SCREEN_MARKER]: true,
        capturesViewportInput: true,
        render(columns) {
          clearTimeout(timer);
          if (screen.isMoving?.()) timer = setTimeout(() => tui.requestRender(), FRAME_MS).unref();
          const width = columns - 2;
          const { text = "", colour = "success" } = note ?? (session.lostAt === undefined ? {} : LOST);
          const noteLines = text ? wrapped(text, width).slice(0, 6) : [];
          const hints = Object.entries(screen.hints()).flatMap(([keys, effect]) =>
            effect ? `${theme.fg("muted", keys)} ${theme.fg("dim", effect)}` : [],
          );
          const footer = [
            ...noteLines.map((line) => theme.fg(colour, line)),
            busy ? theme.fg("dim", "working…") : hints.join("  "),
          ];
          const height = Math.max(tui.terminal.rows - RESERVED_ROWS - footer.length - 3, 3);
          const body = screen.body(liveDrawOptions(session, theme), width, height);
          const inside = [...body, "", ...footer].map((line) => clip(` ${line}`, columns));
          return [border(screen.title(), theme, columns), ...inside, border("", theme, columns)];
        },
        handleInput(data) {
          const key = keyOf(data, bindings, screen.takesText);
          note = undefined;
          if (!busy || key === "cancel") screen.press(key, data);
          tui.requestRender();
        },
        handleMouse({ type, wheelDelta = 0 }) {
          if (type !== "wheel" || busy || screen.takesText) return undefined;
          for (let step = 0; step < Math.abs(wheelDelta); step++) screen.press(wheelDelta < 0 ? "up" : "down", "");
          return { handled: true, render: true };
        },
        invalidate() {},
        dispose() {
          clearTimeout(timer);
          closing.abort();
        },
      };
    },
    { blocked: options.blocked },
  );
}

function keyOf(data: string, bindings: KeybindingsManager, takesText = false): Key | undefined {
  const bound = PI_BOUND_KEYS.find((key) => bindings.matches(data, `tui.select.${key}`));
  if (bound || takesText) return bound;
  return (Object.keys(KEYS) as (keyof typeof KEYS)[]).find((key) => KEYS[key].some((id) => matchesKey(data, id)));
}

function border(title: string, theme: Theme, width: number): string {
  const head = title && `${theme.fg("border", "─")} ${clip(title, width - 4)} `;
  return clip(head + theme.fg("border", "─".repeat(Math.max(width - visibleWidth(head), 0))), width);
}

/** Draws a list's row, highlighted if selected, with a pointer if focused. `draw` gets the remaining width. */
export function listRow(
  selected: boolean,
  theme: Theme,
  width: number,
  draw: (width: number) => string,
  focused = true,
): string {
  const line = draw(width - 2);
  const pointer = focused ? theme.fg("accent", "→") : " ";
  return selected ? theme.bg("selectedBg", `${pointer} ${pad(line, width - 2)}`) : `  ${line}`;
}

const MIN_REFRESH_GAP_MS = 200;
/** The daemon reports changes only to a run's own session, so other runs are polled. */
const POLL_MS = 1000;

/**
 * Calls `load` whenever the watched run (or, with none, any run) changes, until the screen closes. Loads never overlap,
 * and slower loads get longer gaps, so that watching a huge run does not slow it down.
 */
export function refreshOnChange(
  session: Session,
  frame: Pick<Frame<unknown>, "signal" | "tui" | "showError">,
  watched: Summary | undefined,
  load: () => Promise<void>,
): void {
  let [stale, loading] = [false, false];
  // The frame reports a lost connection itself, and the next welcome triggers a refresh.
  const isLost = () => session.lostAt !== undefined;

  async function refresh(): Promise<void> {
    stale = true;
    if (loading) return;
    loading = true;
    while (stale && !frame.signal.aborted && !isLost()) {
      stale = false;
      const startedAt = performance.now();
      await load().catch((error) => isLost() || frame.showError(error));
      frame.tui.requestRender();
      const took = Math.min(performance.now() - startedAt, 1000);
      await sleep(Math.max(MIN_REFRESH_GAP_MS, 4 * took), undefined, { ref: false });
    }
    loading = false;
  }

  const refreshFor = (runId: string) => (!watched || runId === watched.runId) && refresh();
  session.on("session.welcome", refresh, frame.signal);
  session.on("session.progress", ({ tree }) => refreshFor(tree.run.runId), frame.signal);
  session.on("session.deleted", ({ runId }) => refreshFor(runId), frame.signal);
  if (watched?.sessionId !== session.id) {
    const timer = setInterval(refresh, POLL_MS).unref();
    frame.signal.addEventListener("abort", () => clearInterval(timer));
  }
  void refresh(); // This picks up what changed while the screen was opening.
}
