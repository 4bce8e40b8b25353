/** Shows checkpoints, questions and budget proposals to the user, one dialog at a time. */

import { oneLine } from "../draw/text.ts";
import type { Blocker, Summary } from "../protocol.ts";
import type { Session } from "../session.ts";

type OpenQuestion = { run: Summary; settled: AbortController; outcome: Promise<"answered" | "unanswered"> };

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
