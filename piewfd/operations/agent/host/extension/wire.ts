/** The lines that the daemon and a host exchange. `piewf_protocol/host.py` explains each message. */

import type { Greeting, ReportEnvelope } from "./messages.ts";

export * from "./messages.ts";

export type Schema = Record<string, unknown>;

/** One line, with no lone surrogate in it. Those are the only surrogates that `JSON.stringify` writes as escapes. */
export function frame(message: Greeting | ReportEnvelope): string {
  const json = JSON.stringify(message);
  return `${json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped === "\\\\" ? escaped : "\ufffd"))}\n`;
}

/** Cuts a stream at line feeds alone: `readline` would also cut at U+2028, which JSON leaves bare. */
export function splitter(onLine: (line: string) => void): (chunk: string) => void {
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
