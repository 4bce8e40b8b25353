/** The session's background runs, above the editor. It keeps the last picture of each, until the run ends. */

import type { TUI } from "@earendil-works/pi-tui";
import type { Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import { cards } from "./card.ts";
import { FRAME_MS, isMoving, type Look, liveLook, NO_DAEMON } from "./look.ts";
import { clip, UNPAINTED } from "./text.ts";

const KEY = "workflow";
const TALLEST = 14;
const RPC = { width: 100, height: 10 };

const widgets = new WeakMap<Session, Widget>();

export function showWidget(session: Session): void {
  widgets.set(session, new Widget(session));
}

/** Leaves the widget's room to a screen, until `closed`. */
export function coverWidget(session: Session, closed: AbortSignal): void {
  widgets.get(session)?.cover(closed);
}

class Widget {
  readonly #session: Session;
  readonly #pictures = new Map<string, Tree>();
  #tui: TUI | undefined;
  #timer: NodeJS.Timeout | undefined;
  #sent = "";
  #covers = 0;

  constructor(session: Session) {
    this.#session = session;
    // A new daemon sends what still goes on, and knows nothing of what this one was told.
    session.on("session.welcome", () => this.#change(() => this.#pictures.clear()));
    session.on("lost", () => this.#change(() => {}));
    session.on("session.deleted", ({ runId }) => this.#change(() => this.#pictures.delete(runId)));
    session.on("session.progress", ({ tree }) => {
      const { runId, state } = tree.run;
      this.#change(() => (hasEnded(state) ? this.#pictures.delete(runId) : this.#pictures.set(runId, tree)));
    });
    session.signal.addEventListener("abort", () => clearTimeout(this.#timer));
    session.onClose(() => (this.#tui || this.#sent) && session.ctx.ui.setWidget(KEY, undefined));
  }

  cover(closed: AbortSignal): void {
    this.#change(() => this.#covers++);
    // Not at once: Pi may be clearing its UI, or the next screen may be about to open.
    const uncover = () => this.#session.guard(() => this.#change(() => this.#covers--));
    closed.addEventListener("abort", () => setImmediate(uncover));
  }

  get #shown(): Tree[] {
    return this.#covers ? [] : [...this.#pictures.values()].filter(({ run }) => !this.#session.isAwaited(run.runId));
  }

  #change(change: () => unknown): void {
    change();
    if (this.#session.signal.aborted) return;
    if (this.#session.ctx.mode === "tui") this.#draw();
    else this.#send();
  }

  #lines(look: Look, width: number, height: number): string[] {
    const shown = this.#shown;
    const isLost = shown.length > 0 && this.#session.lostAt !== undefined;
    const foot = isLost ? [clip(look.paint.fg("warning", NO_DAEMON), width)] : [];
    return [...cards(shown, look, width, height - foot.length), ...foot];
  }

  #draw(): void {
    const { ui } = this.#session.ctx;
    const shown = this.#shown;
    clearTimeout(this.#timer);
    const again = () => this.#session.guard(() => this.#draw());
    if (shown.some(isMoving) && this.#session.lostAt === undefined) this.#timer = setTimeout(again, FRAME_MS).unref();
    if (!shown.length) {
      if (this.#tui) ui.setWidget(KEY, undefined);
    } else if (this.#tui) {
      this.#tui.requestRender();
    } else {
      ui.setWidget(KEY, (tui, paint) => {
        this.#tui = tui;
        return {
          render: (width) => {
            const height = Math.min(Math.max(Math.floor(tui.terminal.rows * 0.4), 3), TALLEST);
            return this.#lines(liveLook(this.#session, paint), width - 2, height).map((line) => ` ${line}`);
          },
          invalidate: () => {},
          dispose: () => {
            this.#tui = undefined;
          },
        };
      });
    }
  }

  #send(): void {
    const lines = this.#lines({ ...liveLook(this.#session, UNPAINTED), live: false }, RPC.width, RPC.height);
    if (lines.join("\n") === this.#sent) return;
    this.#sent = lines.join("\n");
    this.#session.ctx.ui.setWidget(KEY, lines.length ? lines : undefined);
  }
}
