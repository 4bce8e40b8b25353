// `agent.create()`, which returns a handle to a conversation. A handle only counts turns; the log holds the history.

import { requireObject, requireText } from "./checks.js";
import { argumentError } from "./errors.js";
import { entries, freeze, includes, parse, stringify, withOwnMethods } from "./intrinsics.js";
import { plainData } from "./json.js";

/** @import {CallStack, Outbox} from "./outbox.js" */
/** @import * as Promises from "./promises.js" */

const HANDLE_NAME_LENGTH = 200;
const SEND_OPTIONS = ["outputSchema", "timeoutMs"];

/**
 * Create the `agent.create` function.
 * @param {Outbox["request"]} request
 * @param {Pick<typeof Promises, "currentScope" | "within">} scopes
 * @param {(name: string, begin: (stack: CallStack, ...given: any[]) => Promise<unknown>) => Function} operation
 */
export function makeHandles(request, { currentScope, within }, operation) {
  /** @type {Set<string>} */
  const names = withOwnMethods(new Set());

  return (/** @type {unknown} */ given) => {
    const { name: givenName, ...rest } = requireObject(given, "The argument of agent.create({ name })");
    const name = requireText(givenName, "agent.create()'s name");
    if (name.length > HANDLE_NAME_LENGTH)
      throw argumentError(`A handle's name is limited to ${HANDLE_NAME_LENGTH} characters.`);
    if (names.has(name))
      throw argumentError(`There is already a handle named ${stringify(name)}. Give each its own name.`);
    const configuration = parse(stringify(plainData(rest, "options", { exact: false })));
    const handleScope = currentScope();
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
          throw argumentError(
            `send() takes only outputSchema and timeoutMs. Give ${stringify(key)} to agent.create().`,
          );
        }
        all[key] = value;
      }
      if (isBusy)
        throw argumentError(`The handle ${stringify(name)} is still on its last turn. Await that send() first.`);
      // The handle's scope selects the worktree. The sender's frame records which earlier work the turn depends on.
      const outcome = within({ json: handleScope.json, frame: currentScope().frame }, () =>
        request(stack, "agent", subject, all, { handle: name, number: sent + 1 }),
      );
      sent += 1;
      isBusy = true;
      try {
        return await outcome;
      } finally {
        isBusy = false;
      }
    };
    return freeze({ name, send: operation("send", send) });
  };
}
