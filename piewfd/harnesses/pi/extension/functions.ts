/**
 * Runs a registered function as a program: it gets a script's primitives, and emits the same commands as a script.
 *
 * It runs in an agent host and is not sandboxed, so it may also emit commands between outcomes.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import { WorkflowError, type WorkflowFunction, type WorkflowFunctionContext } from "pi-extensible-workflows";
import { codedError, isCoded } from "../../../languages/script/runtime/errors.js";
import { checkJsonSize, plainData } from "../../../languages/script/runtime/json.js";
import { makeOutbox } from "../../../languages/script/runtime/outbox.js";
import { makePrimitives } from "../../../languages/script/runtime/primitives.js";
import type { Scope } from "../../../languages/script/runtime/promises.js";
import { settings } from "../../../languages/script/runtime/settings.js";
import { type Exchange, Failure, messageOf } from "./exchange.ts";
import { errorLocation, runInErrorScope } from "./extension-errors.ts";
import { cachedProject, runContext } from "./project/project.ts";
import { withRegistry } from "./project/registry.ts";
import { runExtensionCode } from "./running-code.ts";
import { deepFreeze } from "./util.ts";
import { type DeliverOutcome, type Done, type Invoke, VALUE_LIMIT } from "./wire.ts";

/** Run the requested function from the start, and return its result. */
export async function invoke(request: Invoke, exchange: Exchange): Promise<Done> {
  const { registry } = await exchange.waitFor(cachedProject(request.project));
  const found = registry.find("functions", request.name);
  if (!found) {
    const advice = "Restore the function, then retry the run.";
    throw new Failure("MISSING_WORKFLOW", `No extension registers the function ${request.name} any more. ${advice}`);
  }

  const running = new RunningFunction(request.path, exchange);
  const run = runContext(request.project, exchange, request.run);
  const onError = (message: string) => exchange.halt(new Failure("SCRIPT_ERROR", message));
  const inScope = <T>(work: () => T) => runInErrorScope([found.file], onError, work, running.unhandled);
  exchange.on("deliver", (outcome) => inScope(() => running.deliver(outcome))); // Its rejections belong to the function.
  const given = { run, settings: deepFreeze(request.settings) };
  const work = () => running.run(found.member, deepFreeze(request.input), given);
  try {
    const value = withRegistry(registry, [], () => inScope(() => runExtensionCode({ extension: found.file }, work)));
    return { type: "done", value: await Promise.race([value, exchange.halted.then((halt) => Promise.reject(halt))]) };
  } catch (error) {
    if (error instanceof Failure) throw error;
    if (error instanceof WorkflowError || isCoded(error))
      throw new Failure(error.code, error.message.replace(`${error.code}: `, ""));
    const message = messageOf(error) + errorLocation(found.file, error);
    throw new Failure("SCRIPT_ERROR", `The function ${request.name}, of ${found.file}, threw: ${message}`);
  }
}

type GivenContext = Pick<WorkflowFunctionContext, "run" | "settings">;

const TOP: Scope = { json: "", frame: 0 };

/** One running call of a registered function. */
class RunningFunction {
  /** The function's rejected promises that have no handler yet, oldest first. The error scope maintains it. */
  readonly unhandled = new Map<Promise<unknown>, unknown>();

  readonly #scopes = new AsyncLocalStorage<Scope>();
  readonly #currentScope = () => this.#scopes.getStore() ?? TOP;
  readonly #outbox = makeOutbox(this.#currentScope, { onEnqueue: () => this.#flushSoon() });
  readonly #exchange: Exchange;
  readonly #path: string;
  #delivered = 0;
  #pendingFlush: NodeJS.Immediate | undefined;
  #onIdle: (() => void) | undefined;

  constructor(path: string, exchange: Exchange) {
    settings.valueLimit = VALUE_LIMIT;
    this.#path = path;
    this.#exchange = exchange;
  }

  /**
   * Run the function, and return its result as JSON. Like a script, it ends only when every call has its outcome, and
   * it fails if a rejection is still unhandled then.
   */
  async run(definition: WorkflowFunction, input: Invoke["input"], given: GivenContext): Promise<unknown> {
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

  deliver({ call, value, failure, path }: DeliverOutcome): void {
    this.#delivered++;
    if (failure) this.#outbox.rejectCall(call, JSON.stringify({ failure, path }));
    else this.#outbox.resolveCall(call, JSON.stringify(value ?? null));
    this.#flushSoon();
  }

  #context({ run, settings }: GivenContext): WorkflowFunctionContext {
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

  /** Send the daemon the new commands. The last batch also says how many outcomes have been delivered. */
  #flush(): void {
    clearImmediate(this.#pendingFlush);
    this.#pendingFlush = undefined;
    const batches: string[] = [];
    for (let batch = this.#outbox.take(); batch; batch = this.#outbox.take()) batches.push(batch);
    const send = (batch: string, delivered: number) =>
      this.#exchange.send({ type: "commands", commands: JSON.parse(batch), delivered });
    for (const batch of batches.slice(0, -1)) send(batch, -1);
    send(batches.at(-1) ?? "[]", this.#delivered);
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
