/** The texts that the host sends to a model about its result and about interruptions. */

import { RESULT_TOOL } from "../wire.ts";

export const RESULT_DESCRIPTION =
  "Submit the final result of your task, which ends your work. Nothing else that you write is passed on. " +
  "Call this once, by itself, after you have seen the results of all your other tool calls.";

export const ACCEPTED = "The result was accepted.";

export const ALREADY_ACCEPTED = "A result has already been accepted.";

export const NOT_TEXT = 'The arguments must be {"result": "…"}: the whole result as one string, and no other property.';

export const MISQUOTED =
  "You sent a string where the schema wants a list or an object. Send the list or the object itself, not text.";

export const PREMATURE =
  "The result was not accepted, because you sent it before seeing what your other tool calls returned. " +
  `Read those, then call ${RESULT_TOOL} by itself.`;

/** The reminder for each time that the model stops without a result. */
export const REMINDERS = [
  `You have not submitted a result. When the task is done, call ${RESULT_TOOL}.`,
  `There is still no result, and prose does not count as one. Call ${RESULT_TOOL} now, with arguments that match ` +
    "its schema. This is the last chance.",
];

export const TOO_LONG = `Your reply was cut off by the output limit. Be briefer, and finish by calling ${RESULT_TOOL}.`;

export const MALFORMED =
  "Your last reply was malformed, so it was discarded and none of its calls ran. Send it again as a plain call of " +
  "one of your tools, with valid JSON arguments. If they were long, do the work in smaller steps.";

export const CONTINUE = "Your work was interrupted. Continue the task from here, without repeating finished steps.";

/** Do not reword this: saved sessions are searched for it, to find the calls that can still be run. */
export const NOT_RUN =
  "This call was not run: the work was interrupted before it began. Repeat it if it is still needed.";

export const CUT_OFF =
  "This call was cut off by an interruption, so its effects are unknown. Check what it did before you repeat it.";

/** A note for the new session of a custom transport, which may know nothing of the interrupted one. */
export const STARTED_OVER =
  "Earlier work on this task was interrupted, and files are as it left them. Check what is done before you repeat it.";
