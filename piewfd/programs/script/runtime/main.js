// The worker's way in. After `start`, `resolve` or `reject` it runs every job, calls `conclude`, and then `take`s.
//
// The runtime's modules are joined into one function, so their top-level names must differ.

import { failureOf, thrown } from "./errors.js";
import { absent, prepareGlobals } from "./globals.js";
import { freeze, parse, setPrototypeOf, stringify } from "./intrinsics.js";
import { resultJson } from "./json.js";
import { isWaiting, rejectCall, resolveCall, say, take } from "./outbox.js";
import { primitives } from "./primitives.js";
import { firstUnhandled, followPromises, iterate, keep, watch } from "./promises.js";
import { settings } from "./settings.js";

/** @import {Failure} from "./errors.js" */

// biome-ignore lint/security/noGlobalEval: this is how the script is compiled, before `eval` is taken from it
const compile = globalThis.eval;

/** @type {{state: "running" | "over"} | {state: "returned" | "threw", outcome: unknown}} */
let script = { state: "running" };

/** @type {(settingsJson: string, code: string, argsJson: string) => void} */
const start = (settingsJson, code, argsJson) => {
  Object.assign(settings, parse(settingsJson));
  prepareGlobals();
  followPromises();
  const hooks = freeze({ absent, iterate, keep, thrown, watch });
  const names = { ...primitives, args: parse(argsJson), [settings.hooksName]: hooks };
  // They are an outer function's parameters, so that the script may declare the same names.
  const body = compile(`(({${Object.keys(names)}}) => async function () {${code}\n})`)(names);
  follow(body);
};

/** @param {() => Promise<unknown>} body */
async function follow(body) {
  // Made beforehand, because there may be no memory left afterwards.
  const ending = { state: /** @type {"returned" | "threw"} */ ("returned"), outcome: /** @type {unknown} */ (null) };
  try {
    ending.outcome = await body();
  } catch (error) {
    ending.state = "threw";
    ending.outcome = error;
  }
  script = ending;
}

/** Says the script's last word, if the time for it has come. */
function conclude() {
  if (script.state === "over" || (script.state !== "threw" && isWaiting())) return;
  const word = lastWord();
  script = { state: "over" };
  say(() => word);
}

function lastWord() {
  if (script.state === "threw") return threw(failureOf(script.outcome));
  const lost = firstUnhandled();
  if (!lost.done) return threw(failureOf(lost.value));
  if (script.state !== "returned") {
    const message = "The script waits for a promise that can never settle: no operation is left to wake it.";
    return threw({ code: "SCRIPT_ERROR", message });
  }
  try {
    return `{"type":"returned","value":${resultJson(script.outcome)}}`;
  } catch (error) {
    return threw(failureOf(error));
  }
}

/** @type {(failure: Failure) => string} */
const threw = ({ failedAt, ...failure }) =>
  stringify(setPrototypeOf({ type: "threw", failure: setPrototypeOf(failure, null), failedAt }, null));

/** @param {"start" | "resolve" | "reject" | "conclude" | "take"} name */
export const entry = (name) => ({ start, resolve: resolveCall, reject: rejectCall, conclude, take })[name];
