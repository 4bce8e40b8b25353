/**
 * Gets each piece of news into the session exactly once.
 *
 * News waits here until Pi is idle, never in Pi's own queue, which Esc empties without a word. Whatever carries it
 * names it in its details, and the daemon is told only when that is among the session's entries.
 */

import type { ExtensionAPI, SessionEntry } from "@earendil-works/pi-coding-agent";
import type { News, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { isAtRest } from "../states.ts";
import { Questions } from "./questions.ts";
import { roomIn, tell } from "./wording.ts";

const MESSAGE = "workflow";
const MARK = "workflow-heard";
const POLL_MS = 200;
/** What is owed never comes if the session is open elsewhere too. */
const CATCH_UP_MS = 5000;
/** Pi drops the prompt on its command line if a turn has begun before it gets to it. */
const START_UP_MS = 1000;

export function newsId(runId: string, seq: number): string {
  return `${runId}:${seq}`;
}

export class Inbox {
  readonly questions: Questions;
  readonly #pi: ExtensionAPI;
  readonly #session: Session;
  readonly #opened = performance.now();
  /** For the model, and not yet given to Pi. */
  readonly #held = new Map<string, News>();
  /** Given to Pi, and not yet seen among its entries. */
  readonly #sent = new Map<string, { runId: string; seq: number; inToolResult: boolean }>();
  readonly #saved = new Set<string>();
  readonly #claims = new Map<string, (question: News) => void>();
  #owed = new Set<string>();
  readonly #paid = Promise.withResolvers<void>();
  #entriesRead = 0;
  #poll: NodeJS.Timeout | undefined;

  constructor(pi: ExtensionAPI, session: Session) {
    this.#pi = pi;
    this.#session = session;
    this.questions = new Questions(session);
    session.on("session.welcome", ({ owed }) => {
      this.#owed = new Set(owed);
    });
    session.on("session.news", (news) => {
      void this.#receive(news);
      if (this.#owed.delete(news.run.runId) && this.#owed.size === 0) this.#paid.resolve();
    });
    session.on("session.progress", ({ tree }) => this.#drop(tree.run.runId, (news) => isOvertaken(news, tree)));
    session.on("session.deleted", ({ runId }) => this.#drop(runId, () => true));
    session.signal.addEventListener("abort", () => clearTimeout(this.#poll));
  }

  /** Waits for the news that the welcome announced. */
  async caughtUp(): Promise<void> {
    if (this.#owed.size === 0) return;
    const patience = setTimeout(this.#paid.resolve, CATCH_UP_MS);
    await this.#paid.promise;
    clearTimeout(patience);
  }

  /** For a tool call that awaits the run: its first question that is left to the model. */
  claimQuestion(runId: string, signal: AbortSignal): Promise<News> {
    const held = [...this.#held.values()].find(({ run, question }) => run.runId === runId && question);
    if (held) return Promise.resolve(held);
    signal.addEventListener("abort", () => this.#claims.delete(runId));
    return new Promise((resolve) => this.#claims.set(runId, resolve));
  }

  /** A tool's result is about to tell this news. Gives the name to put in its details. */
  carry(runId: string, seq: number): string {
    const id = newsId(runId, seq);
    this.#held.delete(id);
    this.#sent.set(id, { runId, seq, inToolResult: true });
    return id;
  }

  /** Every tool result is saved by now. That of a call from codemode is not, so a mark stands in for it. */
  turnEnded(): void {
    this.acknowledge();
    for (const [news, { inToolResult }] of this.#sent) if (inToolResult) this.#pi.appendEntry(MARK, { news });
    this.acknowledge();
  }

  /** Gives Pi all that is held. Only the last message starts a turn, so that the model reads them together. */
  deliver({ mayStartTurn }: { mayStartTurn: boolean }): void {
    const batch = [...this.#held];
    this.#held.clear();
    const isUrgent = mayStartTurn && batch.some(([, { result }]) => result?.state !== "stopped");
    let room = batch.length > 0 ? roomIn(this.#session.ctx) : 0;
    for (const [index, [id, news]] of batch.entries()) {
      const content = tell(news, room);
      room -= Buffer.byteLength(content);
      this.#sent.set(id, { runId: news.run.runId, seq: news.seq, inToolResult: false });
      this.#pi.sendMessage(
        { customType: MESSAGE, content, display: true, details: { news: id, run: news.run } },
        { triggerTurn: isUrgent && index === batch.length - 1, deliverAs: "followUp" },
      );
    }
    this.acknowledge();
  }

  acknowledge(): void {
    for (const [id, { runId, seq }] of this.#sent) {
      if (!this.#isSaved(id)) continue;
      this.#sent.delete(id);
      this.#session.call("session.acknowledge", { runId, seq }).catch(() => {}); // then the news comes again
    }
  }

  async #receive(news: News): Promise<void> {
    const { runId } = news.run;
    const id = newsId(runId, news.seq);
    if (this.#isSaved(id)) this.#sent.set(id, { runId, seq: news.seq, inToolResult: false });
    if (this.#sent.has(id)) return this.acknowledge();
    if (this.#held.has(id)) return;
    if (news.question && !(await this.questions.isLeftToModel(news.run, news.question))) return;
    if (this.#session.signal.aborted || this.#sent.has(id)) return;
    this.#held.set(id, news);
    if (news.question) this.#claims.get(runId)?.(news);
    this.#poll ??= setTimeout(() => this.#deliverWhenIdle()).unref();
  }

  /** Pi has no event for each way of falling idle. Without a UI it is about to be prompted, or to exit. */
  #deliverWhenIdle(): void {
    const { ctx } = this.#session;
    if (ctx.isIdle() && performance.now() - this.#opened > START_UP_MS) this.deliver({ mayStartTurn: ctx.hasUI });
    this.#poll = this.#held.size > 0 ? setTimeout(() => this.#deliverWhenIdle(), POLL_MS).unref() : undefined;
  }

  #drop(runId: string, isStale: (news: News) => boolean): void {
    for (const [id, news] of this.#held) if (news.run.runId === runId && isStale(news)) this.#held.delete(id);
  }

  #isSaved(id: string): boolean {
    const entries = this.#session.ctx.sessionManager.getEntries();
    for (const entry of entries.slice(this.#entriesRead)) {
      const news = (detailsOf(entry) as { news?: unknown } | null | undefined)?.news;
      if (typeof news === "string") this.#saved.add(news);
    }
    this.#entriesRead = entries.length;
    return this.#saved.has(id);
  }
}

function detailsOf(entry: SessionEntry): unknown {
  if (entry.type === "custom") return entry.data;
  if (entry.type === "custom_message") return entry.details;
  return entry.type === "message" && entry.message.role === "toolResult" ? entry.message.details : undefined;
}

/** The question has been answered, or the run resumed. */
function isOvertaken({ question }: News, { run, waitingOn = [] }: Tree): boolean {
  return question ? !waitingOn.some(({ name }) => name === question.name) : !isAtRest(run.state);
}
