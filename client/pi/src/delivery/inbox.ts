/**
 * Gets each piece of news into the session exactly once.
 *
 * News waits here until Pi is idle, never in Pi's own queue, which Esc empties without a word. Whatever carries it
 * names it in its details, and the daemon is told only when that is among the session's entries.
 */

import type { ExtensionAPI, SessionEntry } from "@earendil-works/pi-coding-agent";
import type { Opening } from "../index.ts";
import type { News, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { isAtRest } from "../states.ts";
import { hasPromptToSend } from "./command-line.ts";
import type { Questions } from "./questions.ts";
import { roomIn, tell } from "./wording.ts";

const MESSAGE = "workflow";
const MARK = "workflow-heard";
const POLL_MS = 200;

function newsId(runId: string, seq: number): string {
  return `${runId}:${seq}`;
}

export class Inbox {
  readonly #pi: ExtensionAPI;
  readonly #session: Session;
  readonly #questions: Questions;
  readonly #opening: Opening;
  /** For the model, and not yet given to Pi. */
  readonly #held = new Map<string, News>();
  /** Given to Pi, and not yet seen among its entries. */
  readonly #sent = new Map<string, { runId: string; seq: number; inToolResult: boolean }>();
  readonly #saved = new Set<string>();
  readonly #claims = new Map<string, (question: News) => void>();
  /** What the shim itself has to ask of the model. */
  #request: string | undefined;
  #owed = new Set<string>();
  readonly #paid = Promise.withResolvers<void>();
  #entriesRead = 0;
  #poll: NodeJS.Timeout | undefined;

  constructor(pi: ExtensionAPI, session: Session, questions: Questions, opening: Opening) {
    this.#pi = pi;
    this.#session = session;
    this.#questions = questions;
    this.#opening = opening;
    session.on("session.welcome", ({ owed }) => {
      this.#owed = new Set(owed);
    });
    session.on("session.news", async (news) => {
      await this.#receive(news);
      if (this.#owed.delete(news.run.runId) && this.#owed.size === 0) this.#paid.resolve();
    });
    session.on("session.progress", ({ tree }) => this.#drop(tree.run.runId, (news) => isOvertaken(news, tree)));
    session.on("session.deleted", ({ runId }) => this.#drop(runId, () => true));
    session.signal.addEventListener("abort", () => clearTimeout(this.#poll));
  }

  /** Waits for the news that the welcome announced. */
  async caughtUp(): Promise<void> {
    if (this.#owed.size > 0) await this.#paid.promise;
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

  /** Replaces the last request, if that has yet to be delivered. */
  request(words: string | undefined): void {
    this.#request = words;
    if (words) this.#pollIn(0);
  }

  /** Pi is idle. Without a UI it prints its last message, so news waits to precede the next prompt. */
  offer({ mayStartTurn }: { mayStartTurn: boolean }): void {
    if (!this.#session.ctx.hasUI || !this.#opening.isReady || !this.#isHolding) return;
    this.deliver({ mayStartTurn: mayStartTurn && !hasPromptToSend(this.#pi, this.#opening) });
  }

  /** Gives Pi all that is held. Only the last message starts a turn, so that the model reads them together. */
  deliver({ mayStartTurn }: { mayStartTurn: boolean }): void {
    const batch = [...this.#held];
    this.#held.clear();
    const request = this.#request;
    this.#request = undefined;
    const isUrgent = mayStartTurn && !request && batch.some(([, { result }]) => result?.state !== "stopped");
    let room = batch.length > 0 ? roomIn(this.#session.ctx) : 0;
    for (const [index, [id, news]] of batch.entries()) {
      const content = tell(news, room);
      room -= Buffer.byteLength(content);
      this.#sent.set(id, { runId: news.run.runId, seq: news.seq, inToolResult: false });
      const prose = typeof news.result?.value === "string" ? news.result.value : undefined;
      this.#pi.sendMessage(
        { customType: MESSAGE, content, display: true, details: { news: id, run: news.run, prose } },
        { triggerTurn: isUrgent && index === batch.length - 1, deliverAs: "followUp" },
      );
    }
    if (request) {
      const message = { customType: MESSAGE, content: request, display: true, details: {} };
      this.#pi.sendMessage(message, { triggerTurn: mayStartTurn, deliverAs: "followUp" });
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
    if (news.question && !(await this.#questions.isLeftToModel(news.run, news.question))) return;
    if (this.#session.signal.aborted || this.#sent.has(id)) return;
    this.#held.set(id, news);
    if (news.question) this.#claims.get(runId)?.(news);
    this.#pollIn(0);
  }

  get #isHolding(): boolean {
    return this.#held.size > 0 || this.#request !== undefined;
  }

  /** Pi has no event for each way of falling idle. */
  #pollIn(milliseconds: number): void {
    const poll = () => {
      this.#poll = undefined;
      if (this.#session.ctx.isIdle()) this.offer({ mayStartTurn: true });
      if (this.#isHolding && this.#session.ctx.hasUI) this.#pollIn(POLL_MS);
    };
    this.#poll ??= setTimeout(() => this.#session.guard(poll), milliseconds).unref();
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
