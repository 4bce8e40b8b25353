/**
 * A registered function's body, as a program. It has a script's primitives, and says what a script would.
 *
 * It runs in an agent host and is not sandboxed, so it may also speak between outcomes.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { WorkflowFunction, WorkflowFunctionContext } from "pi-extensible-workflows";
import { coded, isCoded } from "../../../../languages/script/runtime/errors.js";
import { fitting, plainData } from "../../../../languages/script/runtime/json.js";
import { makeOutbox } from "../../../../languages/script/runtime/outbox.js";
import { makePrimitives } from "../../../../languages/script/runtime/primitives.js";
import type { Scope } from "../../../../languages/script/runtime/promises.js";
import { settings } from "../../../../languages/script/runtime/settings.js";

type Outcome = { call: number; value?: unknown; failure?: object | null; path?: string };

const TOP: Scope = { json: "", frame: 0 };

export class Body {
  static readonly isOurs = isCoded;

  /** Its rejected promises that nothing has handled yet, oldest first. Whoever hears of those keeps this up. */
  readonly unhandled = new Map<Promise<unknown>, unknown>();

  readonly #scopes = new AsyncLocalStorage<Scope>();
  readonly #currentScope = () => this.#scopes.getStore() ?? TOP;
  readonly #outbox = makeOutbox(this.#currentScope, () => this.#stepSoon());
  readonly #onStep: (sayings: unknown[], handed: number) => void;
  readonly #path: string;
  #handed = 0;
  #step: NodeJS.Immediate | undefined;
  #onIdle: (() => void) | undefined;

  /** `onStep` hears all that the body has said once it can only wait, and how many outcomes it has had. */
  constructor(path: string, valueLimit: number, onStep: (sayings: unknown[], handed: number) => void) {
    settings.valueLimit = valueLimit;
    this.#path = path;
    this.#onStep = onStep;
  }

  /** Like a script, it is over only when every call has had its outcome, and a rejection that is unhandled then fails it. */
  async run(
    definition: WorkflowFunction,
    input: Record<string, unknown>,
    given: Pick<WorkflowFunctionContext, "run" | "settings">,
  ): Promise<unknown> {
    try {
      const value = await definition.run(input, this.#context(given));
      await nextTurn(); // Node tells of rejections only between turns
      while (this.#outbox.isWaiting()) await new Promise<void>((resolve) => (this.#onIdle = resolve));
      if (this.unhandled.size > 0) throw this.unhandled.values().next().value;
      return jsonOf(value);
    } finally {
      this.#flush();
      this.#scopes.disable();
    }
  }

  hand({ call, value, failure, path }: Outcome): void {
    this.#handed++;
    if (failure) this.#outbox.rejectCall(call, JSON.stringify({ failure, path }));
    else this.#outbox.resolveCall(call, JSON.stringify(value ?? null));
    this.#stepSoon();
  }

  #context({ run, settings }: Pick<WorkflowFunctionContext, "run" | "settings">): WorkflowFunctionContext {
    const { primitives, invoke } = makePrimitives(this.#path, this.#outbox, {
      currentScope: this.#currentScope,
      within: (scope, action) => this.#scopes.run(scope, action),
      keep: (value) => Promise.resolve(value),
      watch: (promise) => promise,
    });
    const { tools: _, ...shared } = primitives;
    const checkpoint = async (question: unknown) => (await primitives.checkpoint(question)) === "approved";
    const context: object = { ...shared, checkpoint, invoke, run, settings };
    return Object.freeze(context) as WorkflowFunctionContext;
  }

  #stepSoon(): void {
    this.#step ??= setImmediate(() => this.#flush());
  }

  #flush(): void {
    clearImmediate(this.#step);
    this.#step = undefined;
    const batches: string[] = [];
    for (let batch = this.#outbox.take(); batch; batch = this.#outbox.take()) batches.push(batch);
    for (const batch of batches.slice(0, -1)) this.#onStep(JSON.parse(batch), -1);
    this.#onStep(JSON.parse(batches.at(-1) ?? "[]"), this.#handed);
    this.#onIdle?.();
  }
}

function jsonOf(value: unknown): unknown {
  const what = "The function's result";
  try {
    return JSON.parse(fitting(JSON.stringify(plainData(value ?? null, what, { exact: false })), what));
  } catch (error) {
    const isTooMuch = isCoded(error) && error.code === "RPC_LIMIT_EXCEEDED";
    throw isTooMuch ? error : coded("RESULT_INVALID", (error as Error).message);
  }
}
