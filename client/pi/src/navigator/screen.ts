/** The frame around every screen. Screens take the editor's place, and Pi stacks them with its own dialogs. */

import type { KeybindingsManager, Theme } from "@earendil-works/pi-coding-agent";
import { type KeyId, matchesKey, type TUI, visibleWidth } from "@earendil-works/pi-tui";
import { messageOf } from "../daemon/errors.ts";
import { FRAME_MS, type Look, liveLook, NO_DAEMON } from "../draw/look.ts";
import { clip, pad, wrapped } from "../draw/text.ts";
import { coverWidget } from "../draw/widget.ts";
import type { Session } from "../session.ts";

/** Pi's footer, and the gap above the editor. */
const ROWS_OF_PI = 5;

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
  editor: ["e"],
  cancel: ["q"],
} satisfies Record<string, KeyId[]>;
const BOUND = ["up", "down", "pageUp", "pageDown", "confirm", "cancel"] as const;

const OURS = Symbol("screen");

export function isScreen(component: object): boolean {
  return OURS in component;
}

export type Key = keyof typeof KEYS | (typeof BOUND)[number];

export type Hint = [keys: string, effect: string] | false;

export interface Screen {
  /** Safe already, like all that a screen gives. */
  title(): string;
  /** At most `height` lines. */
  body(look: Look, width: number, height: number): string[];
  hints(): Hint[];
  press(key: Key | undefined, data: string): void;
  /** Whether it must be drawn again as time passes. */
  isMoving?(): boolean;
  /** If so, letters are text and not commands. */
  takesText?: boolean;
}

/** What a screen can ask of its frame. */
export interface Frame<T> {
  tui: TUI;
  theme: Theme;
  /** Aborted when the screen closes. */
  signal: AbortSignal;
  close(result?: T): void;
  /** Shows what the work has to say, or why it failed. No key but Escape counts meanwhile. */
  attempt(work: () => Promise<Outcome>): void;
  complain(error: unknown): void;
}

/** A sentence for the person, if there is anything to say. */
// biome-ignore lint/suspicious/noConfusingVoidType: work that says nothing need not return `undefined`
export type Outcome = string | undefined | void;

export interface Options {
  signal?: AbortSignal;
  /** For a terminal that shows when Pi waits for the person. */
  blocked?: { kind: "question" | "permission"; message: string };
}

export function show<T = void>(session: Session, make: (frame: Frame<T>) => Screen, options: Options = {}) {
  const closing = new AbortController();
  const dismissal = AbortSignal.any([session.signal, ...(options.signal ? [options.signal] : [])]);
  if (dismissal.aborted) return Promise.resolve(undefined);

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
        complain(error) {
          note = { text: messageOf(error), colour: "error" };
          tui.requestRender();
        },
        attempt(work) {
          busy = true;
          work()
            .then((text) => (note = text ? { text, colour: "success" } : undefined), frame.complain)
            .finally(() => {
              busy = false;
              tui.requestRender();
            });
        },
      };
      const screen = make(frame);
      coverWidget(session, closing.signal);
      closing.signal.addEventListener(
        "abort",
        session.on("lost", () => tui.requestRender()),
      );
      dismissal.addEventListener("abort", () => frame.close(), { signal: closing.signal });

      return {
        [OURS]: true,
        capturesViewportInput: true,
        render(columns) {
          clearTimeout(timer);
          if (screen.isMoving?.()) timer = setTimeout(() => tui.requestRender(), FRAME_MS).unref();
          const width = columns - 2;
          const { text = "", colour = "success" } = note ?? (session.lostAt === undefined ? {} : LOST);
          const said = text ? wrapped(text, width).slice(0, 6) : [];
          const hints = screen
            .hints()
            .filter((hint) => hint !== false)
            .map(([keys, effect]) => `${theme.fg("muted", keys)} ${theme.fg("dim", effect)}`);
          const foot = [
            ...said.map((line) => theme.fg(colour, line)),
            busy ? theme.fg("dim", "working…") : hints.join("  "),
          ];
          const height = Math.max(tui.terminal.rows - ROWS_OF_PI - foot.length - 3, 3);
          const body = screen.body(liveLook(session, theme), width, height);
          const inside = [...body, "", ...foot].map((line) => clip(` ${line}`, columns));
          return [rule(screen.title(), theme, columns), ...inside, rule("", theme, columns)];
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
  const bound = BOUND.find((key) => bindings.matches(data, `tui.select.${key}`));
  if (bound || takesText) return bound;
  return (Object.keys(KEYS) as (keyof typeof KEYS)[]).find((key) => KEYS[key].some((id) => matchesKey(data, id)));
}

function rule(title: string, theme: Theme, width: number): string {
  const head = title && `${theme.fg("border", "─")} ${clip(title, width - 4)} `;
  return clip(head + theme.fg("border", "─".repeat(Math.max(width - visibleWidth(head), 0))), width);
}

/** A row of a list. `draw` is given the width that the pointer leaves. Only the list that has the keys has a pointer. */
export function pointed(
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
