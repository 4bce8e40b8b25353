// The primitives that ask for operations. Only shapes are checked here: an operation judges its own options.
//
// To add one, write a function that takes the call's origin first, list it in `primitives`, and give it a row in
// the outline's table.

import { makeArrayForms } from "./arrays.js";
import { callback, keyed, keyedCallbacks, record, text } from "./checks.js";
import { failureOf, misuse, sayingOf } from "./errors.js";
import { makeHandles } from "./handles.js";
import {
  defineProperties,
  freeze,
  fromEntries,
  guarded,
  includes,
  isArray,
  isPlain,
  join,
  keys,
  map,
  stringify,
  trim,
} from "./intrinsics.js";
import { cut, fitting, fittingText } from "./json.js";
import { fingerprint, markOf } from "./lines.js";
import { prompt } from "./prompt.js";

/** @import {Origin, Outbox} from "./outbox.js" */
/** @import * as Promises from "./promises.js" */

const LOG_BYTES = 4096;

/**
 * A script has one set of these, and so has each call of a registered function.
 * @param {string} path That of the call, or "" for the run's own script.
 * @param {Outbox} outbox
 * @param {Pick<typeof Promises, "currentScope" | "keep" | "watch" | "within">} scopes
 */
export function makePrimitives(path, { request, say }, { currentScope, keep, watch, within }) {
  let framesEntered = 0;

  /** @type {import("./arrays.js").InFrame} */
  const inFrame = async (kind, name, body) => {
    const outer = currentScope();
    const line = kind === "item" ? { mark: markOf(outer.line) } : outer.line;
    const json = fitting(`${outer.json}${outer.json && ","}["${kind}",${stringify(name)}]`, "The scope's name");
    const frame = ++framesEntered;
    let failed = true;
    say(() => `{"type":"entered","scope":[${json}],"frame":${frame},"parent":${outer.frame}}`);
    try {
      const value = await keep(within({ json, frame, line }, body));
      failed = false;
      return value;
    } finally {
      say(() => `{"type":"left","scope":[${json}],"frame":${frame},"failed":${failed}}`);
    }
  };

  /**
   * Runs a branch for each item, and waits for them all. The first failure in key order is the failure of the whole.
   * @type {<T>(items: [string, T][], run: (item: T) => unknown) => Promise<object>}
   */
  const fanOut = async (items, run) => {
    const branches = map(items, async ([key, item]) => {
      try {
        return { key, failed: false, outcome: await inFrame("branch", key, () => run(item)) };
      } catch (error) {
        return { key, failed: true, outcome: error };
      }
    });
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

  /** A failure that the script never sees must still be counted. @type {import("./arrays.js").NullFor} */
  const nullFor = (error, item) => {
    const saying = sayingOf("nulled", failureOf(error), item);
    say(() => saying);
    return null;
  };
  const arrays = makeArrayForms(inFrame, nullFor);

  /** @type {(origin: Origin, name: unknown, tasks: unknown) => Promise<object>} */
  const parallel = (_, name, tasks) => {
    if (isArray(name)) return arrays.parallel(name);
    if (typeof name !== "string" && tasks === undefined)
      throw misuse("parallel() takes an array, or a name and tasks.");
    const title = text(name, "parallel()'s name");
    const branches = keyedCallbacks(tasks, "parallel()'s tasks");
    return inFrame("parallel", title, () => fanOut(branches, (task) => task()));
  };

  /** @type {(origin: Origin, name: unknown, ...rest: unknown[]) => Promise<object>} */
  const pipeline = (_, name, ...rest) => {
    if (isArray(name)) return arrays.pipeline(name, rest);
    const [items, stages] = rest;
    if (typeof items === "function") throw misuse("pipeline()'s items must be an array, when stages follow them.");
    const title = text(name, "pipeline()'s name");
    const inputs = keyed(items, "pipeline()'s items");
    const steps = keyedCallbacks(stages, "pipeline()'s stages");
    if (steps.length === 0) throw misuse("pipeline() needs at least one stage.");
    return inFrame("pipeline", title, () =>
      fanOut(inputs, async (item) => {
        let value = item;
        for (const [stage, step] of steps) value = await inFrame("stage", stage, () => step(value));
        return value;
      }),
    );
  };

  /** @type {(origin: Origin, name: unknown, body: unknown, options?: unknown) => Promise<unknown>} */
  const withWorktree = (origin, name, body, options = {}) => {
    const title = trim(text(name, "withWorktree()'s name"));
    const work = callback(body, "withWorktree()'s callback");
    const given = record(options, "withWorktree()'s options");
    for (const key of keys(given)) {
      if (key !== "base") throw misuse(`withWorktree() has no option ${stringify(key)}. It takes only \`base\`.`);
    }
    return inFrame("worktree", title, async () => {
      const { path, branch } = await request(origin, "worktree", title, given);
      let value;
      try {
        value = await keep(work(freeze({ path, branch })));
      } catch (error) {
        try {
          await request(origin, "commit", title, {});
        } catch {} // the callback's own error says more
        throw error;
      }
      await request(origin, "commit", title, {});
      return value;
    });
  };

  /** @type {(kind: string, subject: string) => (origin: Origin, first: unknown, options: unknown) => Promise<unknown>} */
  const withOptions =
    (kind, subject) =>
    (origin, first, options = {}) =>
      request(origin, kind, text(first, `${kind}()'s ${subject}`), record(options, `${kind}()'s options`));

  /** @type {Map<string, number>} */
  const isolated = guarded(new Map());

  /** It is part of the agent's identity, so it comes from no label or position. @param {string} task */
  const worktreeFor = (task) => {
    const name = `agent-${fingerprint(path, markOf(currentScope().line), task)}`;
    const count = (isolated.get(name) ?? 0) + 1;
    isolated.set(name, count);
    return count === 1 ? name : `${name}-${count}`;
  };

  /** @type {ReturnType<typeof withOptions>} */
  const askAgent = (origin, task, options) => {
    const ask = () => withOptions("agent", "prompt")(origin, task, options);
    if (!isPlain(options) || options.isolation !== "worktree") return ask();
    return withWorktree(origin, worktreeFor(text(task, "agent()'s prompt")), ask);
  };

  /** A saved script is called as a function is. @type {(origin: Origin, saved: unknown, input: unknown) => Promise<unknown>} */
  const workflow = (origin, saved, input) => {
    const [by, subject] = isPlain(saved) ? ["path", saved.scriptPath] : ["name", saved];
    return request(origin, "function", text(subject, "workflow()'s name, or its `scriptPath`,"), { saved: by, input });
  };

  /** @type {(kind: string, required: string[], optional: string[]) => (origin: Origin, given: unknown) => Promise<unknown>} */
  const question = (kind, required, optional) => (origin, given) => {
    const usage = `${kind}({ ${join(["name", ...required, ...map(optional, (key) => `${key}?`)], ", ")} })`;
    const { name, ...options } = record(given, `The argument of ${usage}`);
    for (const key of required) {
      if (options[key] === undefined) throw misuse(`${usage} lacks its ${key}.`);
    }
    for (const key of keys(options)) {
      if (options[key] !== undefined && !includes([...required, ...optional], key)) {
        throw misuse(`${usage} has no ${stringify(key)}.`);
      }
    }
    return request(origin, kind, text(name, `${kind}()'s name`), options);
  };

  /** @param {unknown} name */
  function phase(name) {
    if (typeof name !== "string") throw misuse("phase()'s name must be a string.");
    fittingText(name, "The phase's name");
    say(() => `{"type":"phase","name":${stringify(name)}}`);
    return keep(undefined);
  }

  /** @param {unknown} message */
  function log(message) {
    if (typeof message !== "string") throw misuse("log()'s message must be a string. Try JSON.stringify().");
    const kept = cut(message, LOG_BYTES);
    say(() => `{"type":"log","message":${stringify(kept)}}`);
    return keep(undefined);
  }

  /**
   * What the script calls. Misuse is a rejection like any other failure, and the promise refuses to pass for its value.
   * @type {(name: string, begin: (origin: Origin, ...given: any[]) => Promise<unknown>) => Function}
   */
  const operation = (name, begin) => {
    const refusal = {
      value() {
        throw misuse(
          `${name}() gives a promise, which was used as if it were the result. Put \`await\` before the call.`,
        );
      },
    };
    const refusals = { toJSON: refusal, toString: refusal, [Symbol.toPrimitive]: refusal };
    return (/** @type {unknown[]} */ ...given) => {
      let promise;
      try {
        promise = begin(new Error().stack, ...given);
      } catch (error) {
        promise = new Promise((_, reject) => reject(error));
      }
      return watch(defineProperties(promise, refusals));
    };
  };

  const refuseToList = () => {
    throw misuse("The names in `tools` cannot be probed, since a run may be resumed by another Pi. Just call one.");
  };

  const tools = new Proxy(freeze({}), {
    get: (_, name) =>
      typeof name === "symbol" || name === "then" || name === "toJSON"
        ? undefined
        : operation(`tools.${name}`, (origin, args = {}) =>
            request(origin, "tool", name, { args: record(args, `tools.${name}()'s argument`) }),
          ),
    has: refuseToList,
    ownKeys: refuseToList,
    getOwnPropertyDescriptor: refuseToList,
  });

  const primitives = {
    agent: defineProperties(operation("agent", askAgent), {
      create: { value: makeHandles(request, { currentScope, within }, operation) },
    }),
    shell: operation("shell", withOptions("shell", "command")),
    checkpoint: operation("checkpoint", question("checkpoint", ["prompt", "context"], [])),
    ask: operation("ask", question("ask", ["prompt"], ["choices"])),
    withWorktree: operation("withWorktree", withWorktree),
    parallel: operation("parallel", parallel),
    pipeline: operation("pipeline", pipeline),
    workflow: operation("workflow", workflow),
    phase,
    log,
    prompt,
    tools,
  };

  /** @type {(origin: Origin, name: unknown, input: unknown, label?: unknown) => Promise<unknown>} */
  const callFunction = (origin, name, input, label) =>
    request(origin, "function", text(name, "A function's name"), {
      input: record(input, `${name}()'s argument`),
      label,
    });

  /** @param {string} name */
  const registered = (name) =>
    operation(name, (origin, ...given) => {
      if (given.length !== 1) throw misuse(`${name}() takes exactly one object.`);
      return callFunction(origin, name, given[0]);
    });

  return { primitives, registered, invoke: operation("invoke", callFunction), operation, askAgent, nullFor };
}
