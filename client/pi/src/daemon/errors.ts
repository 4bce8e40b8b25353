/** The extension's error type, and the text of errors. */

import type { Failure } from "../protocol.ts";

/** An error that a user can act on. */
export class WorkflowError extends Error {
  readonly failure: Failure;

  constructor(failure: Failure) {
    super(describe(failure));
    this.failure = failure;
  }

  get code(): string {
    return this.failure.code;
  }
}

/** Formats a failure as `CODE: message (line N)`. */
export function describe({ code, message, line }: Failure): string {
  // After a file's path, a bare line number would seem to refer to that file.
  const qualifier = /^.* \//.test(message) ? " of the workflow" : "";
  return `${code}: ${line ? message.replace(/$/m, ` (line ${line}${qualifier})`) : message}`;
}

export function daemonUnavailable(message: string): WorkflowError {
  return new WorkflowError({ code: "DAEMON_UNAVAILABLE", message });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
