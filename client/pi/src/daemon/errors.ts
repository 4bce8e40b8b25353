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

export function describe({ code, message, line }: Failure): string {
  const whose = /^.* \//.test(message) ? " of the workflow" : ""; // after a path, a bare line would seem to be that file's
  return `${code}: ${line ? message.replace(/$/m, ` (line ${line}${whose})`) : message}`;
}

export function unavailable(message: string): WorkflowError {
  return new WorkflowError({ code: "DAEMON_UNAVAILABLE", message });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
