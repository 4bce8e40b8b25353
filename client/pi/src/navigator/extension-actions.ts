/** The actions that extensions register for an agent. They run in the daemon, and their dialogs are shown here. */

import { randomUUID } from "node:crypto";
import { plain } from "../draw/text.ts";
import type { Dialog, Node, OfferedAction, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import type { Action } from "./actions.ts";
import { choose, promptLine } from "./prompts.ts";
import type { Frame } from "./screen.ts";

export class ExtensionActions {
  readonly #session: Session;
  readonly #frame: Pick<Frame<unknown>, "signal" | "showError">;
  #offered: { runId: string; agent: string; actions: OfferedAction[] } | undefined;
  #loads = 0;

  constructor(session: Session, frame: Pick<Frame<unknown>, "signal" | "showError">) {
    [this.#session, this.#frame] = [session, frame];
  }

  /** Fetches the actions that apply to the node now. */
  async load(tree: Tree, node: Node | undefined): Promise<void> {
    if (!tree.extended || node?.kind !== "agent") return;
    const [target, load] = [{ runId: tree.run.runId, agent: node.id }, ++this.#loads];
    const request = { ...target, context: this.#session.context() };
    const { actions = [], problems = [] } = await this.#session.call("action.list", request);
    if (load !== this.#loads) return;
    this.#offered = { ...target, actions };
    if (problems.length > 0) this.#frame.showError(problems.join("\n"));
  }

  /** Returns the node's actions as of the last `load`. */
  forNode(node: Node | undefined): Action[] {
    if (!this.#offered || this.#offered.agent !== node?.id) return [];
    const { runId, agent, actions } = this.#offered;
    return actions.map(({ name, label }) => ({ label, key: `/${name}`, run: () => this.#run(runId, agent, name) }));
  }

  /** Runs an action and shows its dialogs. Closing the navigator cancels it. */
  async #run(runId: string, agent: string, action: string): Promise<void> {
    const [session, key, finished] = [this.#session, randomUUID(), new AbortController()];
    const cancel = () => void session.call("action.cancel", { key }).catch(() => {});
    this.#frame.signal.addEventListener("abort", cancel, { signal: finished.signal });
    const onDialog = (request: { key: string; dialog: Dialog }) =>
      request.key === key && answerDialog(session, key, request.dialog, finished.signal).catch(this.#frame.showError);
    session.on("action.dialog", onDialog, finished.signal);
    try {
      await session.call("action.run", { runId, agent, action, key, context: session.context() });
    } finally {
      finished.abort();
    }
  }
}

async function answerDialog(session: Session, key: string, dialog: Dialog, signal: AbortSignal): Promise<void> {
  if (dialog.kind === "notify") return session.ctx.ui.notify(plain(dialog.title), dialog.level);
  const value = await showDialog(session, dialog, signal);
  if (!signal.aborted) await session.call("action.answer", { key, dialog: dialog.number, value });
}

function showDialog(session: Session, { kind, title, text, options = [] }: Dialog, signal: AbortSignal) {
  if (kind === "input") return promptLine(session, { title, text, accept: (typed) => typed }, { signal });
  const choices: [string, string | boolean][] =
    kind === "select"
      ? options.map((option) => [option, option])
      : [
          ["No", false],
          ["Yes", true],
        ];
  return choose(session, { title, text, options: choices }, { signal });
}
