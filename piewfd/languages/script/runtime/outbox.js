// What a program has said and nobody has taken yet, and the calls that wait for an outcome.
//
// A saying is rendered only when it is taken, so that a prompt is not held twice. It was checked when it was said.

import { coded } from "./errors.js";
import { guarded, join, parse, push, stringify } from "./intrinsics.js";
import { fitting, fittingText, plainData } from "./json.js";
import { markCall } from "./lines.js";

/** @import {Scope} from "./promises.js" */
/** @typedef {ReturnType<typeof makeOutbox>} Outbox */
/** @typedef {string | undefined} Origin The stack trace of the script's own call. */
/** @typedef {{handle: string, number: number}} Turn */
/** @typedef {{resolve: (value: any) => void, reject: (error: Error) => void, origin: Origin, kind: string}} OpenCall */

const BATCH_LENGTH = 1024 * 1024;

/**
 * @param {() => Scope} currentScope
 * @param {() => void} [onSaid]
 */
export function makeOutbox(currentScope, onSaid = () => {}) {
  /** @type {((() => string) | undefined)[]} */
  const outbox = [];
  let taken = 0;
  /** @type {Map<number, OpenCall>} */
  const openCalls = guarded(new Map());
  let callsMade = 0;

  /** @param {() => string} render Gives the saying's JSON. */
  function say(render) {
    push(outbox, render);
    onSaid();
  }

  /** The next sayings as a JSON list, or "" when none is left. */
  function take() {
    /** @type {string[]} */
    const batch = [];
    for (let length = 0; taken < outbox.length && length < BATCH_LENGTH; taken += 1) {
      const json = outbox[taken]?.() ?? "";
      outbox[taken] = undefined;
      length += json.length;
      push(batch, json);
    }
    if (batch.length > 0) return join(["[", join(batch, ","), "]"], ""); // `+` may give a rope, which cannot cross
    outbox.length = taken = 0;
    return "";
  }

  let timersOpen = 0;
  const isOpen = (/** @type {number} */ number) => openCalls.has(number);
  const isWaiting = () => openCalls.size > 0;
  /** A timer that is still going does not hold up a script that has returned. */
  const isAtWork = () => openCalls.size > timersOpen;

  /**
   * Asks for an operation in the current scope.
   * @type {(origin: Origin, kind: string, subject: string, options: object, turn?: Turn) => Promise<any>}
   */
  const request = (origin, kind, subject, options, turn) => {
    fittingText(subject, `The text of this ${kind} call`);
    const rest = fitting(
      stringify(plainData(options, "options", { exact: false })),
      `The ${kind} call's options object`,
    );
    const { json, frame, line } = currentScope();
    const mark = markCall(line, subject);
    const number = ++callsMade;
    const place = turn ? `,"turn":{"handle":${stringify(turn.handle)},"number":${turn.number}}` : "";
    const policy = kind === "wait" ? ',"policy":{"background":true}' : "";
    say(
      () =>
        `{"type":"call","number":${number},"scope":[${json}],"frame":${frame},"kind":"${kind}",` +
        `"subject":${stringify(subject)},"options":${rest}${place}${policy}${mark && `,"line":"${mark}"`}}`,
    );
    if (kind === "wait") timersOpen += 1;
    return new Promise((resolve, reject) => openCalls.set(number, { resolve, reject, origin, kind }));
  };

  /** @param {number} number */
  function closeCall(number) {
    const call = openCalls.get(number);
    if (!call) throw coded("INTERNAL_ERROR", `Call ${number} is not open.`);
    openCalls.delete(number);
    if (call.kind === "wait") timersOpen -= 1;
    return call;
  }

  /** @type {(number: number, json: string) => void} */
  const resolveCall = (number, json) => closeCall(number).resolve(parse(json));

  /** @type {(number: number, json: string) => void} */
  const rejectCall = (number, json) => {
    const { reject, origin } = closeCall(number);
    const { failure, path } = parse(json);
    const error = coded(failure.code, failure.message);
    error.failedAt = path;
    error.stack = origin;
    reject(error);
  };

  return { say, take, isWaiting, isAtWork, isOpen, request, resolveCall, rejectCall };
}
