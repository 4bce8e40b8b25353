// Handles to conversations: `agent.create`, and a handle's `send` and `fork`.
//
// A handle only counts turns. The log holds the history, and each turn's call says which turn it follows.

import { requireObject, requireText } from "./checks.js";
import { usageError } from "./errors.js";
import { entries, freeze, includes, keys, map, parse, push, stringify, withOwnMethods } from "./intrinsics.js";
import { plainData } from "./json.js";

/** @import {CallStack, Outbox, Turn} from "./outbox.js" */
/** @import * as Promises from "./promises.js" */

const HANDLE_NAME_LENGTH = 200;
const SEND_OPTIONS = ["outputSchema", "timeoutMs", "maxTurns"];

/** List the worktrees that a scope is in, outermost first. @param {Promises.Scope} scope */
function worktreesAround(scope) {
  /** @type {string[]} */
  const names = [];
  map(parse(`[${scope.json}]`), (/** @type {string[]} */ frame) => frame[0] === "worktree" && push(names, frame[1]));
  return names;
}

/** Whether a scope works in a worktree that `other` is not in. @type {(scope: Promises.Scope, other: Promises.Scope) => boolean} */
const isInOtherWorktree = (scope, other) => {
  const names = worktreesAround(scope);
  return names.length > 0 && !includes(worktreesAround(other), names[names.length - 1]);
};

/**
 * Create `agent.create`.
 * @param {Outbox["request"]} request
 * @param {Pick<typeof Promises, "currentScope" | "within">} scopes
 * @param {(name: string, begin: (stack: CallStack, ...given: any[]) => Promise<unknown>) => Function} operation
 */
export function makeHandles(request, { currentScope, within }, operation) {
  /** @type {Set<string>} */
  const names = withOwnMethods(new Set());

  /** @type {(given: unknown, caller: string) => string} */
  const requireUnusedName = (given, caller) => {
    const name = requireText(given, `${caller}'s name`);
    if (name.length > HANDLE_NAME_LENGTH)
      throw usageError(`A handle's name is limited to ${HANDLE_NAME_LENGTH} characters.`);
    if (names.has(name))
      throw usageError(`There is already a handle named ${stringify(name)}. Give each its own name.`);
    return name;
  };

  /**
   * @param {string} name
   * @param {Record<string, unknown>} configuration
   * @param {Promises.Scope} madeIn
   * @param {{lastTurn?: Turn}} [parent] For a fork, the handle that it continues, as that was when it was forked.
   * @returns {object}
   */
  function makeHandle(name, configuration, madeIn, parent) {
    let scope = madeIn;
    let lastTurn = parent?.lastTurn;
    let sent = 0;
    let isBusy = false;
    names.add(name);

    /** @type {(stack: CallStack, message: unknown, options?: unknown) => Promise<unknown>} */
    const send = async (stack, message, options = {}) => {
      const subject = requireText(message, "send()'s prompt");
      const all = { ...configuration };
      for (const [key, value] of entries(requireObject(options, "send()'s options"))) {
        if (value === undefined) continue;
        if (!includes(SEND_OPTIONS, key)) {
          const advice = `Give ${stringify(key)} to agent.create().`;
          throw usageError(`send() takes only outputSchema, timeoutMs and maxTurns. ${advice}`);
        }
        all[key] = value;
      }
      if (isBusy) throw usageError(`The handle ${stringify(name)} is still on its last turn. Await that send() first.`);
      const sender = currentScope();
      const turnScope = parent && sent === 0 && isInOtherWorktree(sender, scope) ? sender : scope;
      const turn = { handle: name, number: sent + 1 };
      // The handle's scope selects the worktree. The sender's frame says where in the workflow the turn is taken.
      const outcome = within({ json: turnScope.json, frame: sender.frame }, () =>
        request(stack, "agent", subject, all, turn, sent === 0 ? lastTurn : undefined),
      );
      scope = turnScope;
      lastTurn = turn;
      sent += 1;
      isBusy = true;
      try {
        return await outcome;
      } finally {
        isBusy = false;
      }
    };

    /** @param {unknown} given */
    const fork = (given) => {
      const { name: givenName, ...rest } = requireObject(given, "The argument of fork({ name })");
      const forkName = requireUnusedName(givenName, "fork()");
      for (const key of keys(rest)) {
        if (rest[key] === undefined) continue;
        const advice = includes(SEND_OPTIONS, key) ? "send()" : "agent.create()";
        throw usageError(
          `fork() takes only a name, and keeps its parent's options. Give ${stringify(key)} to ${advice}.`,
        );
      }
      if (isBusy) {
        throw usageError(
          `The handle ${stringify(name)} is still on its last turn. Await that send() before fork(), or fork first.`,
        );
      }
      const { label, phase, ...shared } = configuration; // These two describe the parent's own work.
      const here = currentScope();
      const staysWithParent = isInOtherWorktree(scope, here) && !isInOtherWorktree(here, scope);
      return makeHandle(forkName, shared, staysWithParent ? scope : here, { lastTurn });
    };

    return freeze({ name, send: operation("send", send), fork });
  }

  return (/** @type {unknown} */ given) => {
    const { name, ...rest } = requireObject(given, "The argument of agent.create({ name })");
    return makeHandle(
      requireUnusedName(name, "agent.create()"),
      parse(stringify(plainData(rest, "options", { exact: false }))),
      currentScope(),
    );
  };
}
