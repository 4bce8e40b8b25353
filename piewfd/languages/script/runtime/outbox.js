// The queue of commands that a script has issued, and the calls that are waiting for an outcome.
//
// A command is validated when it is queued and serialized only when it is taken, so a prompt is not held twice.

import { recordItemCall } from "./arrays.js";
import { codedError } from "./errors.js";
import { join, parse, push, stringify, withOwnMethods } from "./intrinsics.js";
import { checkJsonSize, checkTextSize, plainData } from "./json.js";

/** @import {Scope} from "./promises.js" */
/** @typedef {ReturnType<typeof makeOutbox>} Outbox */
/** @typedef {string | undefined} CallStack The stack trace of the script's own call. */
/** @typedef {{handle: string, number: number}} Turn */
/** @typedef {(call: number) => {json: string, beforeDelivery: () => void}} TrackCall */
/**
 * @typedef {object} OpenCall
 * @property {(value: any) => void} resolve
 * @property {(error: Error) => void} reject
 * @property {CallStack} stack
 * @property {string} kind
 * @property {() => void} [beforeDelivery]
 */

const BATCH_LENGTH = 1024 * 1024;

/** @type {(key: string, turn?: Turn) => string} */
const turnMember = (key, turn) =>
  turn ? `,"${key}":{"handle":${stringify(turn.handle)},"number":${turn.number}}` : "";

/**
 * Create an outbox. `onEnqueue` is called after each command is queued, and `trackCall` gives a call's dependencies.
 * @param {() => Scope} currentScope
 * @param {{onEnqueue?: () => void, trackCall?: TrackCall}} hooks
 */
export function makeOutbox(currentScope, { onEnqueue, trackCall }) {
  /** @type {((() => string) | undefined)[]} */
  const outbox = [];
  let taken = 0;
  /** @type {Map<number, OpenCall>} */
  const openCalls = withOwnMethods(new Map());
  let callsMade = 0;

  /** @param {() => string} render Returns the command's JSON. */
  function enqueue(render) {
    push(outbox, render);
    onEnqueue?.();
  }

  /** Remove the next batch of commands and return it as a JSON list, or "" when none is left. */
  function take() {
    /** @type {string[]} */
    const batch = [];
    for (let length = 0; taken < outbox.length && length < BATCH_LENGTH; taken += 1) {
      const json = outbox[taken]?.() ?? "";
      outbox[taken] = undefined;
      length += json.length;
      push(batch, json);
    }
    if (batch.length > 0) return join(["[", join(batch, ","), "]"], ""); // `+` may make a rope, which Python cannot read.
    outbox.length = taken = 0;
    return "";
  }

  let timersOpen = 0;
  const isOpen = (/** @type {number} */ number) => openCalls.has(number);
  const isWaiting = () => openCalls.size > 0;
  /** Whether a call other than a timer is open. A timer does not delay a script that has returned. */
  const hasPendingWork = () => openCalls.size > timersOpen;

  /**
   * Request an operation in the current scope. A fork's first `turn` names the one that it is `forkedFrom`.
   * @type {(stack: CallStack, kind: string, subject: string, options: object, turn?: Turn, forkedFrom?: Turn) => Promise<any>}
   */
  const request = (stack, kind, subject, options, turn, forkedFrom) => {
    checkTextSize(subject, `The text of this ${kind} call`);
    const rest = checkJsonSize(
      stringify(plainData(options, "options", { exact: false })),
      `The ${kind} call's options object`,
    );
    const { json, frame, itemKey } = currentScope();
    const itemHash = recordItemCall(itemKey, subject);
    const number = ++callsMade;
    const turnJson = turnMember("turn", turn) + turnMember("forkedFrom", forkedFrom);
    const policy = kind === "wait" ? ',"policy":{"background":true}' : "";
    const { json: dependencies = "", beforeDelivery } = trackCall?.(number) ?? {};
    enqueue(
      () =>
        `{"type":"call","number":${number},"scope":[${json}],"frame":${frame},"kind":"${kind}"${dependencies},` +
        `"subject":${stringify(subject)},"options":${rest}${turnJson}${policy}${itemHash && `,"itemHash":"${itemHash}"`}}`,
    );
    if (kind === "wait") timersOpen += 1;
    return new Promise((resolve, reject) => openCalls.set(number, { resolve, reject, stack, kind, beforeDelivery }));
  };

  /** @param {number} number */
  function closeCall(number) {
    const call = openCalls.get(number);
    if (!call) throw codedError("INTERNAL_ERROR", `Call ${number} is not open.`);
    openCalls.delete(number);
    if (call.kind === "wait") timersOpen -= 1;
    return call;
  }

  /** Withdraw an open call, whose promise then never settles. @param {number} number */
  function cancel(number) {
    closeCall(number);
    enqueue(() => `{"type":"cancel","number":${number}}`);
  }

  /** @type {(number: number, json: string) => void} */
  const resolveCall = (number, json) => {
    const { resolve, beforeDelivery } = closeCall(number);
    beforeDelivery?.();
    resolve(parse(json));
  };

  /** @type {(number: number, json: string) => void} */
  const rejectCall = (number, json) => {
    const { reject, stack, beforeDelivery } = closeCall(number);
    beforeDelivery?.();
    const { failure, path } = parse(json);
    const error = codedError(failure.code, failure.message);
    error.failedAt = path;
    error.stack = stack;
    reject(error);
  };

  return {
    enqueue,
    take,
    isWaiting,
    hasPendingWork,
    isOpen,
    request,
    lastCall: () => callsMade,
    cancel,
    resolveCall,
    rejectCall,
  };
}
