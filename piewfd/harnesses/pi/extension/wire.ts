/** The lines that the daemon and a host exchange. `piewf_protocol/host.py` explains each message. */

import { FRAME_LIMIT, type Greeting, type ReportEnvelope } from "./messages.ts";

export * from "./messages.ts";

export type Schema = Record<string, unknown>;

/** For a value of a user's or a model's. */
export const DEPTH_LIMIT = 200;
/** With room for the messages around such a value. */
const REPORT_DEPTH_LIMIT = 250;

/** One line, with no lone surrogate in it. Those are the only surrogates that `JSON.stringify` writes as escapes. */
export function frame(message: Greeting | ReportEnvelope): string {
  const json = JSON.stringify(message);
  return `${json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped === "\\\\" ? escaped : "\ufffd"))}\n`;
}

/** Nothing, if the daemon could not read it, and so would end the host with all that it serves. */
export function frameWithinLimits(envelope: ReportEnvelope): string | undefined {
  if (nestsDeeperThan(REPORT_DEPTH_LIMIT, envelope)) return undefined;
  const line = frame(envelope);
  return Buffer.byteLength(line) <= FRAME_LIMIT ? line : undefined;
}

export function nestsDeeperThan(levels: number, value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((child) => nestsDeeperThan(levels - 1, child));
}

/** Cuts a stream at line feeds alone: `readline` would also cut at U+2028, which JSON leaves bare. */
export function lineSplitter(onLine: (line: string) => void): (chunk: string) => void {
  let partial = "";
  return (chunk) => {
    const pieces = chunk.split("\n");
    const rest = pieces.pop() ?? "";
    for (const piece of pieces) {
      const line = partial + piece;
      partial = "";
      onLine(line);
    }
    partial += rest;
  };
}
