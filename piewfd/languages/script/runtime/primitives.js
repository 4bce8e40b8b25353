// The functions that a script calls to request operations. Only argument types are checked here, not option values.
//
// To add one, write a function that takes the call's stack trace first, list it in `primitives`, and give it a row in
// the outline's table.

import { fingerprint, itemHash, makeArrayForms } from "./arrays.js";
import { requireEntries, requireFunction, requireFunctionEntries, requireObject, requireText } from "./checks.js";
import { failureCommand, failureOf, isCoded, usageError } from "./errors.js";
import { makeHandles } from "./handles.js";
import {
  defineProperties,
  freeze,
  fromEntries,
  includes,
  isArray,
  isPlain,
  join,
  keys,
  map,
  stringify,
  trim,
  withOwnMethods,
} from "./intrinsics.js";
import { checkJsonSize, checkTextSize, truncateUtf8 } from "./json.js";
import { prompt } from "./prompt.js";

/** @import {CallStack, Outbox} from "./outbox.js" */
/** @import * as Promises from "./promises.js" */

const LOG_BYTES = 4096;

/** @type {Record<string, string>} */
const LAND_REASONS = {
  LAND_BLOCKED: "blocked",
  LAND_CHECK_FAILED: "check",
  LAND_CONFLICT: "conflict",
  LAND_FAILED: "error",
};

/**
 * Create the primitives for one script, or for one call of a registered function.
 * @param {string} path The path of that call, or "" for the run's own script.
 * @param {Outbox} outbox
 * @param {Pick<typeof Promises, "currentScope" | "keep" | "watch" | "within">} scopes
 */
export function makePrimitives(path, { request, enqueue }, { currentScope, keep, watch, within }) {
  let framesEntered = 0;

  /** Run `body` in a nested scope, and report entering and leaving it. @type {import("./arrays.js").InFrame} */
  const inFrame = async (kind, name, body) => {
    const outer = currentScope();
    const itemKey = kind === "item" ? { hash: itemHash(outer.itemKey) } : outer.itemKey;
    const json = checkJsonSize(`${outer.json}${outer.json && ","}["${kind}",${stringify(name)}]`, "The scope's name");
    const frame = ++framesEntered;
    let failed = true;
    enqueue(() => `{"type":"entered","scope":[${json}],"frame":${frame},"parent":${outer.frame}}`);
    try {
      const value = await keep(within({ json, frame, itemKey }, body));
      failed = false;
      return value;
    } finally {
      enqueue(() => `{"type":"left","scope":[${json}],"frame":${frame},"failed":${failed}}`);
    }
  };

  /**
   * Run a branch for each item, and wait for all of them. If any fails, throw the first failure in key order.
   * @type {<T>(items: [string, T][], run: (item: T) => unknown) => Promise<object>}
   */
  const fanOut = async (items, run) => {
    /** @param {(typeof items)[number]} entry */
    const runBranch = async ([key, item]) => {
      try {
        return { key, failed: false, outcome: await inFrame("branch", key, () => run(item)) };
      } catch (error) {
        return { key, failed: true, outcome: error };
      }
    };
    const branches = map(items, (entry) => watch(runBranch(entry)));
    /** @type {[string, unknown][]} */
    const values = [];
    let failure;
    for (const branch of branches) {
      const settled = await branch;
      if (settled.failed) failure ??= settled;
      else values[values.length] = [settled.key, settled.outcome];
    }
    if (failure) throw failure.outcome;
    return fromEntries(values);
  };

  /** Report a failure that the script will see only as null, so that it is still counted. @type {import("./arrays.js").NullFor} */
  const nullFor = (error, item) => {
    const command = failureCommand("nulled", failureOf(error), item);
    enqueue(() => command);
    return null;
  };
  const arrays = makeArrayForms(inFrame, nullFor, watch);

  /** @type {(stack: CallStack, name: unknown, tasks: unknown) => Promise<object>} */
  const parallel = (_, name, tasks) => {
    if (isArray(name)) return arrays.parallel(name);
    if (typeof name !== "string" && tasks === undefined)
      throw usageError("parallel() takes an array, or a name and tasks.");
    const title = requireText(name, "parallel()'s name");
    const branches = requireFunctionEntries(tasks, "parallel()'s tasks");
    return inFrame("parallel", title, () => fanOut(branches, (task) => task()));
  };

  /** @type {(stack: CallStack, name: unknown, ...rest: unknown[]) => Promise<object>} */
  const pipeline = (_, name, ...rest) => {
    if (isArray(name)) return arrays.pipeline(name, rest);
    const [items, stages] = rest;
    if (typeof items === "function") throw usageError("pipeline()'s items must be an array, when stages follow them.");
    const title = requireText(name, "pipeline()'s name");
    const inputs = requireEntries(items, "pipeline()'s items");
    const steps = requireFunctionEntries(stages, "pipeline()'s stages");
    if (steps.length === 0) throw usageError("pipeline() needs at least one stage.");
    return inFrame("pipeline", title, () =>
      fanOut(inputs, async (item) => {
        let value = item;
        for (const [stage, step] of steps) value = await inFrame("stage", stage, () => step(value));
        return value;
      }),
    );
  };

  /** @type {(stack: CallStack, name: unknown, body: unknown, options?: unknown) => Promise<unknown>} */
  const withWorktree = (stack, name, body, options = {}) => {
    const title = trim(requireText(name, "withWorktree()'s name"));
    const work = requireFunction(body, "withWorktree()'s callback");
    const given = requireObject(options, "withWorktree()'s options");
    for (const key of keys(given)) {
      if (key !== "base") throw usageError(`withWorktree() has no option ${stringify(key)}. It takes only \`base\`.`);
    }
    return inFrame("worktree", title, async () => {
      const { path, branch } = await request(stack, "worktree", title, given);
      let value;
      try {
        value = await keep(work(freeze({ path, branch })));
      } catch (error) {
        try {
          await request(stack, "commit", title, {});
        } catch {} // The callback's own error is more useful.
        throw error;
      }
      await request(stack, "commit", title, {});
      return value;
    });
  };

  /** @type {(kind: string, subject: string) => (stack: CallStack, first: unknown, options: unknown) => Promise<unknown>} */
  const withOptions =
    (kind, subject) =>
    (stack, first, options = {}) =>
      request(stack, kind, requireText(first, `${kind}()'s ${subject}`), requireObject(options, `${kind}()'s options`));

  /** A worktree that does not land is a result, as a failing command is. @type {ReturnType<typeof withOptions>} */
  const land = async (stack, name, options = {}) => {
    const title = trim(requireText(name, "land()'s name"));
    try {
      return await request(stack, "land", title, requireObject(options, "land()'s options"));
    } catch (error) {
      if (!isCoded(error) || !LAND_REASONS[error.code]) throw error;
      return { name: title, landed: false, reason: LAND_REASONS[error.code], message: error.message };
    }
  };

  /** @type {Map<string, number>} */
  const worktreeCounts = withOwnMethods(new Map());

  /** Name an isolated agent's worktree. The name is part of its identity, so it uses no label or index. @param {string} task */
  const worktreeFor = (task) => {
    const name = `agent-${fingerprint(path, itemHash(currentScope().itemKey), task)}`;
    const count = (worktreeCounts.get(name) ?? 0) + 1;
    worktreeCounts.set(name, count);
    return count === 1 ? name : `${name}-${count}`;
  };

  /** @type {ReturnType<typeof withOptions>} */
  const askAgent = (stack, task, options) => {
    const ask = () => withOptions("agent", "prompt")(stack, task, options);
    if (!isPlain(options) || options.isolation !== "worktree") return ask();
    return withWorktree(stack, worktreeFor(requireText(task, "agent()'s prompt")), ask);
  };

  /** Call a saved script, as a function operation. @type {(stack: CallStack, saved: unknown, input: unknown) => Promise<unknown>} */
  const workflow = (stack, saved, input) => {
    const [by, subject] = isPlain(saved) ? ["path", saved.scriptPath] : ["name", saved];
    return request(stack, "function", requireText(subject, "workflow()'s name, or its `scriptPath`,"), {
      saved: by,
      input,
    });
  };

  /** @type {(kind: string, required: string[], optional: string[]) => (stack: CallStack, given: unknown) => Promise<unknown>} */
  const question = (kind, required, optional) => (stack, given) => {
    const usage = `${kind}({ ${join(["name", ...required, ...map(optional, (key) => `${key}?`)], ", ")} })`;
    const { name, ...options } = requireObject(given, `The argument of ${usage}`);
    for (const key of required) {
      if (options[key] === undefined) throw usageError(`${usage} is missing its ${key}.`);
    }
    for (const key of keys(options)) {
      if (options[key] !== undefined && !includes([...required, ...optional], key)) {
        throw usageError(`${usage} has no ${stringify(key)}.`);
      }
    }
    return request(stack, kind, requireText(name, `${kind}()'s name`), options);
  };

  /** @param {unknown} name */
  function phase(name) {
    if (typeof name !== "string") throw usageError("phase()'s name must be a string.");
    checkTextSize(name, "The phase's name");
    enqueue(() => `{"type":"phase","name":${stringify(name)}}`);
    return keep(undefined);
  }

  /** @param {unknown} message */
  function log(message) {
    if (typeof message !== "string") throw usageError("log()'s message must be a string. Try JSON.stringify().");
    const kept = truncateUtf8(message, LOG_BYTES);
    enqueue(() => `{"type":"log","message":${stringify(kept)}}`);
    return keep(undefined);
  }

  /**
   * Wrap a primitive so that invalid arguments reject, and its promise throws if it is used without `await`.
   * @type {(name: string, begin: (stack: CallStack, ...given: any[]) => Promise<unknown>) => Function}
   */
  const operation = (name, begin) => {
    const missingAwait = {
      value() {
        throw usageError(
          `${name}() gives a promise, which was used as if it were the result. Put \`await\` before the call.`,
        );
      },
    };
    const conversions = { toJSON: missingAwait, toString: missingAwait, [Symbol.toPrimitive]: missingAwait };
    return (/** @type {unknown[]} */ ...given) => {
      let promise;
      try {
        promise = begin(new Error().stack, ...given);
      } catch (error) {
        promise = new Promise((_, reject) => reject(error));
      }
      return watch(defineProperties(promise, conversions));
    };
  };

  const throwOnListing = () => {
    throw usageError("`tools` cannot be listed or tested, since another Pi may resume the run. Call a tool by name.");
  };

  const tools = new Proxy(freeze({}), {
    get: (_, name) =>
      typeof name === "symbol" || name === "then" || name === "toJSON"
        ? undefined
        : operation(`tools.${name}`, (stack, args = {}) =>
            request(stack, "tool", name, { args: requireObject(args, `tools.${name}()'s argument`) }),
          ),
    has: throwOnListing,
    ownKeys: throwOnListing,
    getOwnPropertyDescriptor: throwOnListing,
  });

  const primitives = {
    agent: defineProperties(operation("agent", askAgent), {
      create: { value: makeHandles(request, { currentScope, within }, operation) },
    }),
    shell: operation("shell", withOptions("shell", "command")),
    checkpoint: operation("checkpoint", question("checkpoint", ["prompt"], ["context"])),
    ask: operation("ask", question("ask", ["prompt"], ["choices"])),
    withWorktree: operation("withWorktree", withWorktree),
    land: operation("land", land),
    parallel: operation("parallel", parallel),
    pipeline: operation("pipeline", pipeline),
    workflow: operation("workflow", workflow),
    phase,
    log,
    prompt,
    tools,
  };

  /** @type {(stack: CallStack, name: unknown, input: unknown, label?: unknown) => Promise<unknown>} */
  const callFunction = (stack, name, input, label) =>
    request(stack, "function", requireText(name, "A function's name"), {
      input: requireObject(input, `${name}()'s argument`),
      label,
    });

  /** Create the global that calls the registered function `name`. @param {string} name */
  const registered = (name) =>
    operation(name, (stack, ...given) => {
      if (given.length !== 1) throw usageError(`${name}() takes exactly one object.`);
      return callFunction(stack, name, given[0]);
    });

  /** Create the global `kind(subject, options)` for a handler that declares itself a primitive. @param {string} kind */
  const simple = (kind) => operation(kind, withOptions(kind, "first argument"));

  return { primitives, simple, registered, invoke: operation("invoke", callFunction), operation, askAgent, nullFor };
}
