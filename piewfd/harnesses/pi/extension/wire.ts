/** Encodes and splits the JSON lines between the daemon and a host. `piewf_protocol` defines the messages. */

import { FRAME_LIMIT, type Greeting, type ResponseEnvelope } from "./messages.ts";
import { nestsDeeperThan } from "./util.ts";

export * from "./messages.ts";

export type Schema = Record<string, unknown>;

/** How deeply a whole message may nest, which leaves room for the envelope around a value of `DEPTH_LIMIT`. */
const MESSAGE_DEPTH_LIMIT = 250;

/** Encode a message as a line. Lone surrogates, the only ones that `JSON.stringify` escapes, become U+FFFD. */
export function frame(message: Greeting | ResponseEnvelope): string {
  const json = JSON.stringify(message);
  return `${json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped === "\\\\" ? escaped : "\ufffd"))}\n`;
}

/** Encode a message, or return undefined if it is too large or deep. The daemon would kill the host for that. */
export function frameWithinLimits(envelope: ResponseEnvelope): string | undefined {
  if (nestsDeeperThan(MESSAGE_DEPTH_LIMIT, envelope)) return undefined;
  const line = frame(envelope);
  return Buffer.byteLength(line) <= FRAME_LIMIT ? line : undefined;
}

/** Return a function that splits chunks into lines. `readline` would also split at U+2028, which JSON leaves bare. */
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
