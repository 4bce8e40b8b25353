// `agent.create()`. A handle only counts its turns: the conversation is found from the log.

import { record, text } from "./checks.js";
import { misuse } from "./errors.js";
import { entries, freeze, guarded, includes, parse, stringify } from "./intrinsics.js";
import { plainData } from "./json.js";

/** @import {Origin, Outbox} from "./outbox.js" */
/** @import * as Promises from "./promises.js" */

const HANDLE_NAME_LENGTH = 200;
const SEND_OPTIONS = ["outputSchema", "timeoutMs"];

/**
 * @param {Outbox["request"]} request
 * @param {Pick<typeof Promises, "currentScope" | "within">} scopes
 * @param {(name: string, begin: (origin: Origin, ...given: any[]) => Promise<unknown>) => Function} operation
 */
export function makeHandles(request, { currentScope, within }, operation) {
  /** @type {Set<string>} */
  const names = guarded(new Set());

  return (/** @type {unknown} */ given) => {
    const { name: wanted, ...rest } = record(given, "The argument of agent.create({ name })");
    const name = text(wanted, "agent.create()'s name");
    if (name.length > HANDLE_NAME_LENGTH)
      throw misuse(`A handle's name is limited to ${HANDLE_NAME_LENGTH} characters.`);
    if (names.has(name)) throw misuse(`There is already a handle named ${stringify(name)}. Give each its own name.`);
    const configuration = parse(stringify(plainData(rest, "options", { exact: false })));
    const home = currentScope();
    let sent = 0;
    let isBusy = false;
    names.add(name);

    /** @type {(origin: Origin, message: unknown, options?: unknown) => Promise<unknown>} */
    const send = async (origin, message, options = {}) => {
      const subject = text(message, "send()'s prompt");
      const all = { ...configuration };
      for (const [key, value] of entries(record(options, "send()'s options"))) {
        if (value === undefined) continue;
        if (!includes(SEND_OPTIONS, key)) {
          throw misuse(`send() takes only outputSchema and timeoutMs. Give ${stringify(key)} to agent.create().`);
        }
        all[key] = value;
      }
      if (isBusy) throw misuse(`The handle ${stringify(name)} is still on its last turn. Await that send() first.`);
      // The handle's scope fixes its worktree. The sender's frame tells what the turn follows from.
      const outcome = within({ json: home.json, frame: currentScope().frame }, () =>
        request(origin, "agent", subject, all, { handle: name, number: sent + 1 }),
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
