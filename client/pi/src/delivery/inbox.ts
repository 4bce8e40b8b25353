/**
 * Delivers each notice of a run's result or question into the Pi session exactly once.
 *
 * A notice is queued here until Pi is idle, because Esc silently empties Pi's own queue. The message or tool result
 * that carries it has its ID in `details.news`. The daemon resends a notice until it is acknowledged, which happens
 * only once that ID is among the session's saved entries.
 */

import { type ExtensionAPI, parseArgs, type SessionEntry } from "@earendil-works/pi-coding-agent";
import { oneLine } from "../draw/text.ts";
import type { Blocker, RunNotice, Summary, Tree } from "../protocol.ts";
import type { Session, StartupState } from "../session.ts";
import { isInactive } from "../states.ts";
import { freeContextBytes, noticeMessage } from "./model-messages.ts";

const MESSAGE_TYPE = "workflow";
const RECEIVED_ENTRY_TYPE = "workflow-heard";
const POLL_MS = 200;

function noticeId(runId: string, seq: number): string {
  return `${runId}:${seq}`;
}

export class Inbox {
  readonly #session: Session;
  readonly #questions: Pick<QuestionDialogs, "askUser">;
  readonly #startup: StartupState;
  /** Notices for the model that have not been passed to Pi yet. */
  readonly #queued = new Map<string, RunNotice>();
  /** Notices that were passed to Pi, but have not been seen among its saved entries yet. */
  readonly #sent = new Map<string, { runId: string; seq: number; inToolResult: boolean }>();
  readonly #saved = new Set<string>();
  readonly #questionWaiters = new Map<string, (question: RunNotice) => void>();
  /** A message to the model from the extension itself, waiting to be delivered. */
  #request: string | undefined;
  #backlog = new Set<string>();
  readonly #backlogReceived = Promise.withResolvers<void>();
  #entriesRead = 0;
  #poll: NodeJS.Timeout | undefined;

  constructor(session: Session, questions: Pick<QuestionDialogs, "askUser">, startup: StartupState) {
    this.#session = session;
    this.#questions = questions;
    this.#startup = startup;
    session.on("session.welcome", ({ owed }) => {
      this.#backlog = new Set(owed);
    });
    session.on("session.news", async (notice) => {
      await this.#receive(notice);
      if (this.#backlog.delete(notice.run.runId) && this.#backlog.size === 0) this.#backlogReceived.resolve();
    });
    session.on("session.progress", ({ tree }) => this.#drop(tree.run.runId, (notice) => isOutdated(notice, tree)));
    session.on("session.deleted", ({ runId }) => this.#drop(runId, () => true));
    session.signal.addEventListener("abort", () => clearTimeout(this.#poll));
  }

  /** Waits until the notices that the daemon announced on connection have arrived. */
  async waitForBacklog(): Promise<void> {
    if (this.#backlog.size > 0) await this.#backlogReceived.promise;
  }

  /** Waits for the run's first question that the user leaves unanswered, for a tool call to return. */
  claimQuestion(runId: string, signal: AbortSignal): Promise<RunNotice> {
    const queued = [...this.#queued.values()].find(({ run, question }) => run.runId === runId && question);
    if (queued) return Promise.resolve(queued);
    signal.addEventListener("abort", () => this.#questionWaiters.delete(runId));
    return new Promise((resolve) => this.#questionWaiters.set(runId, resolve));
  }

  /** Records that a tool result will carry this notice instead of a message. Returns the ID for its `details`. */
  attachToToolResult(runId: string, seq: number): string {
    const id = noticeId(runId, seq);
    this.#queued.delete(id);
    this.#sent.set(id, { runId, seq, inToolResult: true });
    return id;
  }

  /** Acknowledges notices in tool results. Pi does not save results from codemode, so a marker entry is saved instead. */
  turnEnded(): void {
    this.acknowledge();
    for (const [id, { inToolResult }] of this.#sent)
      if (inToolResult) this.#session.pi.appendEntry(RECEIVED_ENTRY_TYPE, { news: id });
    this.acknowledge();
  }

  /** Queues a message from the extension to the model, replacing or withdrawing any undelivered one. */
  setRequest(text: string | undefined): void {
    this.#request = text;
    if (text) this.#pollIn(0);
  }

  /** Delivers the queue now that Pi is idle. With no UI, Pi prints its last message, so notices await a prompt. */
  onIdle({ mayStartTurn }: { mayStartTurn: boolean }): void {
    if (!this.#session.ctx.hasUI || !this.#startup.isReady || !this.#hasQueued) return;
    this.deliver({ mayStartTurn: mayStartTurn && !hasPromptToSend(this.#session.pi, this.#startup) });
  }

  /** Passes all queued notices to Pi. Only the last message starts a turn, so that the model reads them together. */
  deliver({ mayStartTurn }: { mayStartTurn: boolean }): void {
    const batch = [...this.#queued];
    this.#queued.clear();
    const request = this.#request;
    this.#request = undefined;
    const startsTurn = mayStartTurn && !request && batch.some(([, { result }]) => result?.state !== "stopped");
    let freeBytes = batch.length > 0 ? freeContextBytes(this.#session.ctx) : 0;
    for (const [index, [id, notice]] of batch.entries()) {
      const content = noticeMessage(notice, freeBytes);
      freeBytes -= Buffer.byteLength(content);
      this.#sent.set(id, { runId: notice.run.runId, seq: notice.seq, inToolResult: false });
      const prose = typeof notice.result?.value === "string" ? notice.result.value : undefined;
      this.#session.pi.sendMessage(
        { customType: MESSAGE_TYPE, content, display: true, details: { news: id, run: notice.run, prose } },
        { triggerTurn: startsTurn && index === batch.length - 1, deliverAs: "followUp" },
      );
    }
    if (request) {
      const message = { customType: MESSAGE_TYPE, content: request, display: true, details: {} };
      this.#session.pi.sendMessage(message, { triggerTurn: mayStartTurn, deliverAs: "followUp" });
    }
    this.acknowledge();
  }

  /** Tells the daemon which of the sent notices Pi has saved. */
  acknowledge(): void {
    for (const [id, { runId, seq }] of this.#sent) {
      if (!this.#isSaved(id)) continue;
      this.#sent.delete(id);
      this.#session.call("session.acknowledge", { runId, seq }).catch(() => {}); // The daemon will resend the notice.
    }
  }

  async #receive(notice: RunNotice): Promise<void> {
    const { runId } = notice.run;
    const id = noticeId(runId, notice.seq);
    if (this.#isSaved(id)) this.#sent.set(id, { runId, seq: notice.seq, inToolResult: false });
    if (this.#sent.has(id)) return this.acknowledge();
    if (this.#queued.has(id)) return;
    if (notice.question && (await this.#questions.askUser(notice.run, notice.question)) === "answered") return;
    if (this.#session.signal.aborted || this.#sent.has(id)) return;
    this.#queued.set(id, notice);
    if (notice.question) this.#questionWaiters.get(runId)?.(notice);
    this.#pollIn(0);
  }

  get #hasQueued(): boolean {
    return this.#queued.size > 0 || this.#request !== undefined;
  }

  /** Polls until Pi is idle and the queue is delivered. Pi has no event for some ways of becoming idle. */
  #pollIn(milliseconds: number): void {
    const poll = () => {
      this.#poll = undefined;
      if (this.#session.ctx.isIdle()) this.onIdle({ mayStartTurn: true });
      if (this.#hasQueued && this.#session.ctx.hasUI) this.#pollIn(POLL_MS);
    };
    this.#poll ??= setTimeout(() => this.#session.guard(poll), milliseconds).unref();
  }

  #drop(runId: string, isStale: (notice: RunNotice) => boolean): void {
    for (const [id, notice] of this.#queued) if (notice.run.runId === runId && isStale(notice)) this.#queued.delete(id);
  }

  #isSaved(id: string): boolean {
    const entries = this.#session.ctx.sessionManager.getEntries();
    for (const entry of entries.slice(this.#entriesRead)) {
      const savedId = (detailsOf(entry) as { news?: unknown } | null | undefined)?.news;
      if (typeof savedId === "string") this.#saved.add(savedId);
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

/** Whether the question has since been answered, or the run resumed. */
function isOutdated({ question }: RunNotice, { run, waitingOn = [] }: Tree): boolean {
  return question ? !waitingOn.some(({ name }) => name === question.name) : !isInactive(run.state);
}

/** Whether Pi has yet to send a prompt from its command line. It drops that prompt if a turn has already begun. */
function hasPromptToSend(pi: ExtensionAPI, { ctx, isFirst, promptCount }: StartupState): boolean {
  if (!isFirst || ctx.mode !== "tui") return false;
  const { messages, fileArgs } = parseArgs(process.argv.slice(2));
  const commands = pi.getCommands().flatMap(({ name, source }) => (source === "extension" ? [`/${name}`] : []));
  const prompts = messages.filter((message) => message && !commands.includes(message.split(" ", 1).join()));
  return promptCount < Math.max(prompts.length, Math.min(fileArgs.length, 1)); // Files go with the first message.
}

type OpenQuestion = { run: Summary; settled: AbortController; outcome: Promise<"answered" | "unanswered"> };

/** Shows checkpoints, questions and budget proposals to the user, one dialog at a time. */
export class QuestionDialogs {
  readonly #session: Session;
  readonly #open = new Map<string, OpenQuestion>();
  #queue: Promise<unknown> = Promise.resolve();

  constructor(session: Session) {
    this.#session = session;
    session.on("session.progress", ({ tree: { run, waitingOn = [] } }) => {
      const pending = new Set(waitingOn.map((blocker) => keyOf(run, blocker)));
      for (const [key, question] of this.#open) {
        // A snapshot may be older than the response that announced a proposal.
        if (question.run.runId === run.runId && run.updatedAt > question.run.updatedAt && !pending.has(key))
          question.settled.abort();
      }
    });
  }

  /** Queues a dialog, which closes if the question is answered elsewhere. With no UI, the question is unanswered. */
  askUser(run: Summary, blocker: Blocker, signal?: AbortSignal): Promise<"answered" | "unanswered"> {
    if (!this.#session.ctx.hasUI) return Promise.resolve("unanswered");
    const key = keyOf(run, blocker);
    const existing = this.#open.get(key); // A restarted daemon sends the question again.
    if (existing) return existing.outcome;

    const settled = new AbortController();
    const close = AbortSignal.any([settled.signal, this.#session.signal, ...(signal ? [signal] : [])]);
    const outcome = this.#queue
      .then(() => this.#ask(run, blocker, close))
      .then((answered) => (answered || settled.signal.aborted ? "answered" : "unanswered"))
      .finally(() => this.#open.delete(key));
    this.#queue = outcome;
    this.#open.set(key, { run, settled, outcome });
    return outcome;
  }

  async #ask(run: Summary, blocker: Blocker, signal: AbortSignal): Promise<boolean> {
    try {
      const { interruptWithQuestion } = await import("../navigator/dialogs.ts");
      if (signal.aborted) return false;
      const label = oneLine(`${run.workflowName}: ${blocker.name ?? "budget"}`);
      return await this.#session.whileBlocked(label, () => interruptWithQuestion(this.#session, run, blocker, signal));
    } catch {
      return false; // The model gets the question instead.
    }
  }
}

function keyOf({ runId }: Summary, { kind, name, proposalId }: Blocker): string {
  return `${runId}:${kind}:${name ?? proposalId}`;
}
