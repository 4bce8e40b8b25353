/** Puts checkpoints, questions and budget proposals before the person, one at a time. */

import { oneLine } from "../draw/text.ts";
import type { Obstacle, Summary } from "../protocol.ts";
import type { Session } from "../session.ts";

type Asked = { run: Summary; settled: AbortController; isLeft: Promise<boolean> };

export class Questions {
  readonly #session: Session;
  readonly #asked = new Map<string, Asked>();
  #line: Promise<unknown> = Promise.resolve();

  constructor(session: Session) {
    this.#session = session;
    session.on("session.progress", ({ tree: { run, waitingOn = [] } }) => {
      const pending = new Set(waitingOn.map((obstacle) => keyOf(run, obstacle)));
      for (const [key, asked] of this.#asked) {
        // A picture may be older than the answer that told of a proposal.
        if (asked.run.runId === run.runId && run.updatedAt > asked.run.updatedAt && !pending.has(key))
          asked.settled.abort();
      }
    });
  }

  /** True if there is nobody to ask, or they dismiss it. A dialog closes if its question is answered elsewhere. */
  isLeftToModel(run: Summary, obstacle: Obstacle, signal?: AbortSignal): Promise<boolean> {
    if (!this.#session.ctx.hasUI) return Promise.resolve(true);
    const key = keyOf(run, obstacle);
    const known = this.#asked.get(key); // a restarted daemon tells of it again
    if (known) return known.isLeft;

    const settled = new AbortController();
    const close = AbortSignal.any([settled.signal, this.#session.signal, ...(signal ? [signal] : [])]);
    const isLeft = this.#line
      .then(() => this.#ask(run, obstacle, close))
      .then((answered) => !answered && !settled.signal.aborted)
      .finally(() => this.#asked.delete(key));
    this.#line = isLeft;
    this.#asked.set(key, { run, settled, isLeft });
    return isLeft;
  }

  async #ask(run: Summary, obstacle: Obstacle, signal: AbortSignal): Promise<boolean> {
    try {
      const { answerObstacle } = await import("../navigator/dialogs.ts");
      if (signal.aborted) return false;
      const label = oneLine(`${run.workflowName}: ${obstacle.name ?? "budget"}`);
      return await this.#session.blocked(label, () => answerObstacle(this.#session, run, obstacle, signal));
    } catch {
      return false; // the model is told instead
    }
  }
}

function keyOf({ runId }: Summary, { kind, name, proposalId }: Obstacle): string {
  return `${runId}:${kind}:${name ?? proposalId}`;
}
