/**
 * Runs a registered function as a program: it gets a script's primitives, and emits the same commands as a script.
 *
 * It runs in an agent host and is not sandboxed, so it may also emit commands between outcomes.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { WorkflowFunction, WorkflowFunctionContext } from "pi-extensible-workflows";
import { codedError, isCoded } from "../../../../languages/script/runtime/errors.js";
import { checkJsonSize, plainData } from "../../../../languages/script/runtime/json.js";
import { makeOutbox } from "../../../../languages/script/runtime/outbox.js";
import { makePrimitives } from "../../../../languages/script/runtime/primitives.js";
import type { Scope } from "../../../../languages/script/runtime/promises.js";
import { settings } from "../../../../languages/script/runtime/settings.js";

type Outcome = { call: number; value?: unknown; failure?: object | null; path?: string };

const TOP: Scope = { json: "", frame: 0 };

/** One running call of a registered function. */
export class Body {
  static readonly isOurs = isCoded;

  /** The function's rejected promises that have no handler yet, oldest first. The error scope maintains it. */
  readonly unhandled = new Map<Promise<unknown>, unknown>();

  readonly #scopes = new AsyncLocalStorage<Scope>();
  readonly #currentScope = () => this.#scopes.getStore() ?? TOP;
  readonly #outbox = makeOutbox(this.#currentScope, () => this.#flushSoon());
  readonly #onCommands: (commands: unknown[], delivered: number) => void;
  readonly #path: string;
  #delivered = 0;
  #pendingFlush: NodeJS.Immediate | undefined;
  #onIdle: (() => void) | undefined;

  /** Each time the function blocks, `onCommands` gets its new commands and the number of outcomes delivered so far. */
  constructor(path: string, valueLimit: number, onCommands: (commands: unknown[], delivered: number) => void) {
    settings.valueLimit = valueLimit;
    this.#path = path;
    this.#onCommands = onCommands;
  }

  /**
   * Run the function, and return its result as JSON. Like a script, it ends only when every call has its outcome, and
   * it fails if a rejection is still unhandled then.
   */
  async run(
    definition: WorkflowFunction,
    input: Record<string, unknown>,
    given: Pick<WorkflowFunctionContext, "run" | "settings">,
  ): Promise<unknown> {
    try {
      const value = await definition.run(input, this.#context(given));
      await nextTurn(); // Node reports rejections only between turns of the event loop.
      while (this.#outbox.isWaiting()) await new Promise<void>((resolve) => (this.#onIdle = resolve));
      if (this.unhandled.size > 0) throw this.unhandled.values().next().value;
      return jsonOf(value);
    } finally {
      this.#flush();
      this.#scopes.disable();
    }
  }

  /** Deliver the outcome of one of the function's calls. */
  deliver({ call, value, failure, path }: Outcome): void {
    this.#delivered++;
    if (failure) this.#outbox.rejectCall(call, JSON.stringify({ failure, path }));
    else this.#outbox.resolveCall(call, JSON.stringify(value ?? null));
    this.#flushSoon();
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

  #flushSoon(): void {
    this.#pendingFlush ??= setImmediate(() => this.#flush());
  }

  #flush(): void {
    clearImmediate(this.#pendingFlush);
    this.#pendingFlush = undefined;
    const batches: string[] = [];
    for (let batch = this.#outbox.take(); batch; batch = this.#outbox.take()) batches.push(batch);
    for (const batch of batches.slice(0, -1)) this.#onCommands(JSON.parse(batch), -1);
    this.#onCommands(JSON.parse(batches.at(-1) ?? "[]"), this.#delivered);
    this.#onIdle?.();
  }
}

function jsonOf(value: unknown): unknown {
  const what = "The function's result";
  try {
    return JSON.parse(checkJsonSize(JSON.stringify(plainData(value ?? null, what, { exact: false })), what));
  } catch (error) {
    const isTooMuch = isCoded(error) && error.code === "RPC_LIMIT_EXCEEDED";
    throw isTooMuch ? error : codedError("RESULT_INVALID", (error as Error).message);
  }
}
