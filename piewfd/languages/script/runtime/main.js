// The worker's way in. A step is `advance`; `start`, `resolve` or `reject`; `probe`; `conclude`; and `take` until nothing is left.
//
// The runtime's modules are joined into one function, so their top-level names must differ.

import { advance, claudeNames } from "./claude.js";
import { coded, failureOf, sayingOf, thrown } from "./errors.js";
import { absent, prepareGlobals } from "./globals.js";
import { freeze, parse, repeat } from "./intrinsics.js";
import { resultJson } from "./json.js";
import { makeOutbox } from "./outbox.js";
import { makePrimitives } from "./primitives.js";
import {
  currentScope,
  firstUnhandled,
  followPromises,
  ifJobsWereDropped,
  iterate,
  keep,
  watch,
  within,
} from "./promises.js";
import { settings } from "./settings.js";

/** @import {Failure} from "./errors.js" */

const KILOBYTE = " ".repeat(1024);

// biome-ignore lint/security/noGlobalEval: this is how the script is compiled, before `eval` is taken from it
const compile = globalThis.eval;

const ownOutbox = makeOutbox(currentScope);
const { isAtWork, isOpen, isWaiting, rejectCall, resolveCall, say, take } = ownOutbox;

/** @type {{state: "running" | "over"} | {state: "returned" | "threw", outcome: unknown}} */
let script = { state: "running" };
/** The script's own promise. @type {Promise<unknown>} */
let whole;

/** @type {(settingsJson: string, code: string, argsJson: string) => void} */
const start = (settingsJson, code, argsJson) => {
  Object.assign(settings, parse(settingsJson));
  prepareGlobals();
  followPromises();
  const hooks = freeze({ absent, iterate, keep, thrown, watch });
  const ours = makePrimitives(settings.path, ownOutbox, { currentScope, keep, watch, within });
  const args = parse(argsJson);
  const functions = Object.fromEntries(settings.functions.map((name) => [name, ours.registered(name)]));
  const theirs = settings.dialect === "claude" && claudeNames(ours, ownOutbox, args);
  const names = { ...functions, ...ours.primitives, args, ...theirs, [settings.hooksName]: hooks };
  // They are an outer function's parameters, so that the script may declare the same names.
  const body = compile(`(({${Object.keys(names)}}) => async function () {${code}\n})`)(names);
  follow(body);
};

/** @param {() => Promise<unknown>} body */
async function follow(body) {
  // Made beforehand, because there may be no memory left afterwards.
  const ending = { state: /** @type {"returned" | "threw"} */ ("returned"), outcome: /** @type {unknown} */ (null) };
  try {
    whole = watch(body());
    ending.outcome = await whole;
  } catch (error) {
    ending.state = "threw";
    ending.outcome = error;
  }
  script = ending;
}

/** With its heap full, the engine drops jobs in silence. This finds out, whether or not there is room again. */
function probe() {
  repeat(KILOBYTE, 32); // throws if there is none
  if (script.state !== "running" || isWaiting()) return;
  watch(whole); // the job that watches it may have run, and only the one that follows it been dropped
  ifJobsWereDropped(() => {
    script = { state: "threw", outcome: coded("SCRIPT_ERROR", settings.outOfMemory) };
  });
}

/** Says the script's last word, if the time for it has come. Tells whether it was left unsettled. */
function conclude() {
  if (script.state === "over") return false;
  if (script.state === "running" ? isWaiting() : script.state === "returned" && isAtWork()) return false;
  const [word, isUnsettled] = [lastWord(), script.state !== "threw" && script.state !== "returned"];
  script = { state: "over" };
  say(() => word);
  return isUnsettled;
}

function lastWord() {
  if (script.state === "threw") return threw(failureOf(script.outcome));
  const lost = firstUnhandled();
  if (!lost.done) return threw(failureOf(lost.value));
  if (script.state !== "returned") {
    const message =
      "The script waits for a promise that can never settle: no operation is left to wake it. " +
      "Look for a `new Promise` that is not resolved on every path, or for a loop that fills its memory.";
    return threw({ code: "SCRIPT_ERROR", message });
  }
  try {
    return `{"type":"returned","value":${resultJson(script.outcome)}}`;
  } catch (error) {
    return threw(failureOf(error));
  }
}

/** @type {(failure: Failure) => string} */
const threw = (failure) => sayingOf("threw", failure);

const awaits = (/** @type {number} */ call) => script.state !== "over" && isOpen(call);

const ways = { advance, start, awaits, resolve: resolveCall, reject: rejectCall, probe, conclude, take };

/** @param {keyof typeof ways} name */
export const entry = (name) => ways[name];
