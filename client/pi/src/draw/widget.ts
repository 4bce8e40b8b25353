/** Shows the session's background runs above the editor, each from its latest tree, until it ends. */

import type { TUI } from "@earendil-works/pi-tui";
import type { Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import { type DrawOptions, FRAME_MS, isMoving, liveDrawOptions, NO_DAEMON } from "./appearance.ts";
import { cards } from "./card.ts";
import { clip, NO_COLOR } from "./text.ts";

const KEY = "workflow";
const RECEIPT = "workflow-receipt";
const TALLEST = 14;
const RPC = { width: 100, height: 10 };

const widgets = new WeakMap<Session, Widget>();

/** Starts the widget, and the receipts that take a run's place in it once the run ends. */
export function showWidget(session: Session): void {
  widgets.set(session, new Widget(session));
  session.on("session.progress", ({ tree }) => addReceipt(session, tree));
}

/** Hides the widget until `closed`, to make room for a full screen. */
export function coverWidget(session: Session, closed: AbortSignal): void {
  widgets.get(session)?.cover(closed);
}

/** Draws the cards of the unfinished runs, or in RPC mode sends them as plain lines. */
class Widget {
  readonly #session: Session;
  readonly #trees = new Map<string, Tree>();
  #tui: TUI | undefined;
  #timer: NodeJS.Timeout | undefined;
  #sent = "";
  #covers = 0;

  constructor(session: Session) {
    this.#session = session;
    // A new connection sends every unfinished run again, and says nothing of those that ended meanwhile.
    session.on("session.welcome", () => this.#change(() => this.#trees.clear()));
    session.on("lost", () => this.#change(() => {}));
    session.on("session.deleted", ({ runId }) => this.#change(() => this.#trees.delete(runId)));
    session.on("session.progress", ({ tree }) => {
      const { runId, state } = tree.run;
      this.#change(() => (hasEnded(state) ? this.#trees.delete(runId) : this.#trees.set(runId, tree)));
    });
    session.signal.addEventListener("abort", () => clearTimeout(this.#timer));
    session.onClose(() => (this.#tui || this.#sent) && session.ctx.ui.setWidget(KEY, undefined));
  }

  cover(closed: AbortSignal): void {
    this.#change(() => this.#covers++);
    // This is deferred because Pi may be clearing its UI, or the next screen may be about to open.
    const uncover = () => this.#session.guard(() => this.#change(() => this.#covers--));
    closed.addEventListener("abort", () => setImmediate(uncover));
  }

  get #shown(): Tree[] {
    if (this.#covers) return [];
    return [...this.#trees.values()].filter(({ run }) => !this.#session.foreground.isAwaited(run.runId));
  }

  #change(change: () => unknown): void {
    change();
    if (this.#session.signal.aborted) return;
    if (this.#session.ctx.mode === "tui") this.#draw();
    else this.#send();
  }

  #lines(look: DrawOptions, width: number, height: number): string[] {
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
            return this.#lines(liveDrawOptions(this.#session, paint), width - 2, height).map((line) => ` ${line}`);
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
    const lines = this.#lines({ ...liveDrawOptions(this.#session, NO_COLOR), live: false }, RPC.width, RPC.height);
    if (lines.join("\n") === this.#sent) return;
    this.#sent = lines.join("\n");
    this.#session.ctx.ui.setWidget(KEY, lines.length ? lines : undefined);
  }
}

/** Adds an ended run's final card to the conversation, unless its tool call shows that already. */
function addReceipt({ pi, ctx, foreground }: Session, tree: Tree): void {
  const { runId, state } = tree.run;
  const isInItsCall = foreground.isAwaited(runId) || (tree.foreground && !foreground.isAbandoned(runId));
  if (!hasEnded(state) || isInItsCall) return;
  // The saved entries are searched, so that neither a reload nor a reconnection adds a second receipt.
  const entries = ctx.sessionManager.getEntries().filter((entry) => entry.type === "custom");
  const hasReceipt = entries.some(
    ({ customType, data }) => customType === RECEIPT && (data as Tree).run.runId === runId,
  );
  if (!hasReceipt) pi.appendEntry(RECEIPT, tree);
}
