/** The actions that extensions have registered for an agent. They run in the daemon, and their dialogs show here. */

import { randomUUID } from "node:crypto";
import { plain } from "../draw/text.ts";
import type { Dialog, Node, OfferedAction, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import type { Action } from "./actions.ts";
import { choose, enter } from "./prompts.ts";
import type { Frame } from "./screen.ts";

export class RegisteredActions {
  readonly #session: Session;
  readonly #frame: Pick<Frame<unknown>, "signal" | "complain">;
  #offered: { runId: string; agent: string; actions: OfferedAction[] } | undefined;
  #loads = 0;

  constructor(session: Session, frame: Pick<Frame<unknown>, "signal" | "complain">) {
    [this.#session, this.#frame] = [session, frame];
  }

  /** Asks which of them apply now. */
  async load(tree: Tree, node: Node | undefined): Promise<void> {
    if (!tree.extended || node?.kind !== "agent") return;
    const [target, load] = [{ runId: tree.run.runId, agent: node.id }, ++this.#loads];
    const request = { ...target, context: this.#session.context() };
    const { actions = [], problems = [] } = await this.#session.call("action.list", request);
    if (load !== this.#loads) return;
    this.#offered = { ...target, actions };
    if (problems.length > 0) this.#frame.complain(problems.join("\n"));
  }

  /** As of the last `load`. */
  of(node: Node | undefined): Action[] {
    if (!this.#offered || this.#offered.agent !== node?.id) return [];
    const { runId, agent, actions } = this.#offered;
    return actions.map(({ name, label }) => ({ label, key: `/${name}`, run: () => this.#run(runId, agent, name) }));
  }

  /** Closing the navigator cancels it. */
  async #run(runId: string, agent: string, action: string): Promise<void> {
    const [session, key, over] = [this.#session, randomUUID(), new AbortController()];
    const cancel = () => void session.call("action.cancel", { key }).catch(() => {});
    this.#frame.signal.addEventListener("abort", cancel, { signal: over.signal });
    const stopListening = session.on("action.dialog", ({ key: asker, dialog }) => {
      if (asker === key) answer(session, key, dialog, over.signal).catch(this.#frame.complain);
    });
    try {
      await session.call("action.run", { runId, agent, action, key, context: session.context() });
    } finally {
      stopListening();
      over.abort();
    }
  }
}

async function answer(session: Session, key: string, dialog: Dialog, signal: AbortSignal): Promise<void> {
  if (dialog.kind === "notify") return session.ctx.ui.notify(plain(dialog.title), dialog.level);
  const value = await show(session, dialog, signal);
  if (!signal.aborted) await session.call("action.answer", { key, dialog: dialog.number, value });
}

function show(session: Session, { kind, title, text, options = [] }: Dialog, signal: AbortSignal) {
  if (kind === "input") return enter(session, { title, text, accept: (typed) => typed }, { signal });
  const choices: [string, string | boolean][] =
    kind === "select"
      ? options.map((option) => [option, option])
      : [
          ["No", false],
          ["Yes", true],
        ];
  return choose(session, { title, text, options: choices }, { signal });
}
