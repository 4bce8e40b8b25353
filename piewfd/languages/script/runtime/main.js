// The runtime's entry points. For each activation the sandbox calls `updateBudget`; then `start`, `resolve` or
// `reject`; then `checkMemory` and `finish`; and then `take` until no command is left.
//
// The runtime's modules are joined into one function, so their top-level names must differ.

import { claudeGlobals, updateBudget } from "./claude.js";
import { codedError, failureCommand, failureOf, noteThrow } from "./errors.js";
import { prepareGlobals, removed } from "./globals.js";
import { freeze, parse, repeat } from "./intrinsics.js";
import { resultJson } from "./json.js";
import { makeOutbox } from "./outbox.js";
import { makePrimitives } from "./primitives.js";
import {
  currentScope,
  firstUnhandled,
  ifJobsWereDropped,
  installPromiseTracking,
  isRacing,
  iterate,
  keep,
  trackCall,
  watch,
  within,
} from "./promises.js";
import { settings } from "./settings.js";

/** @import {Failure} from "./errors.js" */

const KILOBYTE = " ".repeat(1024);

// biome-ignore lint/security/noGlobalEval: this is how the script is compiled, before `eval` is taken from it
const compile = globalThis.eval;

const scriptOutbox = makeOutbox(currentScope, { trackCall });
const { hasPendingWork, isOpen, isWaiting, rejectCall, resolveCall, enqueue, take } = scriptOutbox;

/** @type {{state: "running" | "over"} | {state: "returned" | "threw", outcome: unknown}} */
let script = { state: "running" };
/** The script's own promise. @type {Promise<unknown>} */
let scriptPromise;
let wasRacing = false;

/** @type {(settingsJson: string, code: string, argsJson: string) => void} */
const start = (settingsJson, code, argsJson) => {
  Object.assign(settings, parse(settingsJson));
  prepareGlobals();
  installPromiseTracking();
  const hooks = freeze({ removed, iterate, keep, noteThrow, watch });
  const base = makePrimitives(settings.path, scriptOutbox, { currentScope, keep, watch, within });
  const args = parse(argsJson);
  const functions = Object.fromEntries(settings.functions.map((name) => [name, base.registered(name)]));
  const dialectGlobals = settings.dialect === "claude" && claudeGlobals(base, scriptOutbox, args);
  const simple = Object.fromEntries(settings.primitives.map((kind) => [kind, base.simple(kind)]));
  const names = { ...simple, ...base.primitives, ...functions, args, ...dialectGlobals, [settings.hooksName]: hooks };
  // The globals are an outer function's parameters, so that the script may declare the same names.
  const body = compile(`(({${Object.keys(names)}}) => async function () {${code}\n})`)(names);
  runBody(body);
};

/** Run the script's body and record how it ends. @param {() => Promise<unknown>} body */
async function runBody(body) {
  // This is allocated first, because there may be no memory left afterwards.
  const ending = {
    state: /** @type {"returned" | "threw"} */ ("returned"),
    outcome: /** @type {unknown} */ (null),
  };
  try {
    scriptPromise = watch(body());
    ending.outcome = await scriptPromise;
  } catch (error) {
    ending.state = "threw";
    ending.outcome = error;
  }
  script = ending;
}

/** Fail the script if QuickJS has silently dropped jobs because the heap was full, even if memory is free again. */
function checkMemory() {
  repeat(KILOBYTE, 32); // This throws if the heap is still full.
  if (script.state !== "running" || isWaiting()) return;
  watch(scriptPromise); // The earlier watcher's job may have run, and only the job that resumes `runBody` been dropped.
  ifJobsWereDropped(() => {
    script = { state: "threw", outcome: codedError("SCRIPT_ERROR", settings.outOfMemory) };
  });
}

/** Queue the final command if the script has ended or is stuck. Return true if its promise never settled. */
function finish() {
  if (script.state === "over") return false;
  if (script.state === "running" ? isWaiting() : script.state === "returned" && hasPendingWork()) {
    reportRacing();
    return false;
  }
  const [command, isUnsettled] = [finalCommand(), script.state !== "threw" && script.state !== "returned"];
  script = { state: "over" };
  enqueue(() => command);
  return isUnsettled;
}

function reportRacing() {
  if (isRacing() === wasRacing) return;
  wasRacing = isRacing();
  const command = `{"type":"racing","isRacing":${wasRacing}}`;
  enqueue(() => command);
}

function finalCommand() {
  if (script.state === "threw") return threwCommand(failureOf(script.outcome));
  const rejection = firstUnhandled();
  if (!rejection.done) return threwCommand(failureOf(rejection.value));
  if (script.state !== "returned") {
    const message =
      "The script waits for a promise that can never settle: no operation is left to wake it. " +
      "Look for a `new Promise` that is not resolved on every path, or for a loop that fills its memory.";
    return threwCommand({ code: "SCRIPT_ERROR", message });
  }
  try {
    return `{"type":"returned","value":${resultJson(script.outcome)}}`;
  } catch (error) {
    return threwCommand(failureOf(error));
  }
}

/** @type {(failure: Failure) => string} */
const threwCommand = (failure) => failureCommand("threw", failure);

const awaits = (/** @type {number} */ call) => script.state !== "over" && isOpen(call);

const entryPoints = {
  updateBudget,
  start,
  awaits,
  resolve: resolveCall,
  reject: rejectCall,
  checkMemory,
  finish,
  take,
};

/** @param {keyof typeof entryPoints} name */
export const entry = (name) => entryPoints[name];
