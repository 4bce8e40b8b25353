/** An action's `ui`. Each call goes through the daemon to the client that chose the action. */

import type { AgentAttemptActionUi } from "pi-extensible-workflows";
import type { Exchange } from "../exchange.ts";
import type { Dialog } from "../wire.ts";

export function uiOf(exchange: Exchange): AgentAttemptActionUi {
  const unanswered = new Map<number, (value?: unknown) => void>();
  let count = 0;
  exchange.listen("answer", ({ dialog, value }) => unanswered.get(dialog)?.(value));

  function show(dialog: Omit<Dialog, "number">): number {
    exchange.report({ type: "asked", dialog: { ...dialog, number: ++count } });
    return count;
  }

  /** A halt dismisses it. */
  function ask(dialog: Omit<Dialog, "number">): Promise<unknown> {
    const answer = new Promise((resolve) => unanswered.set(show(dialog), resolve));
    return Promise.race([answer, exchange.halted.then(() => undefined)]);
  }

  return Object.freeze<AgentAttemptActionUi>({
    notify(message, level) {
      show({
        kind: "notify",
        title: String(message),
        level: level === "warning" || level === "error" ? level : "info",
      });
    },
    async confirm(title, message = "") {
      return (await ask({ kind: "confirm", title: String(title), text: String(message) })) === true;
    },
    async select(title, options) {
      const chosen = await ask({ kind: "select", title: String(title), options: options.map(String) });
      return options.find((option) => String(option) === chosen);
    },
    async input(title, placeholder = "") {
      const text = await ask({ kind: "input", title: String(title), text: String(placeholder) });
      return typeof text === "string" ? text : undefined;
    },
  });
}

/** For `visible`, which is asked whenever a list is drawn. */
export const NO_UI: AgentAttemptActionUi = Object.freeze({
  notify() {},
  confirm: async () => false,
  select: async () => undefined,
  input: async () => undefined,
});
