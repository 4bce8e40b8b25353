/** Hashes a tool call with its output, so that the daemon can tell a repeat without seeing either. */

import { createHash } from "node:crypto";
import { tmpdir } from "node:os";
import { isObject } from "../util.ts";

/** What differs between two runs of a command that is stuck. Other numbers stay, since they may show progress. */
const INCIDENTAL = new RegExp(
  [
    /(?<![\w.])(\d+(\.\d+)? ?([nµum]?s|(milli)?sec(ond)?s?|m|min(ute)?s?|h))+\b/, // 0.42s, 1m3s, 12 ms
    /\b([dD]uration|[eE]lapsed)\w*"?[:= ]+[\d.]+/, // duration_ms: 4.2
    /(?<![\d:])\d\d?:\d\d(:\d\d([.,]\d+)?|\.\d+)/, // 17:03:59.120, 00:01.52
    /\b(1[7-9]|2\d)\d{8}(\d{3}){0,3}(\.\d+)?\b/, // Unix time
    /\b[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}\b/, // UUIDs, as of a request
    /\b0x[\da-f]{8,}|\b(pid|PID|node)[:= ]+\d+|\bpytest-\d+|\btmp\.?\w{6,}/, // addresses, processes and numbered folders
  ]
    .map(({ source }) => source)
    .join("|"),
  "g",
);
/** The part of a temporary name that is long enough to be random. */
const RANDOM_PART = /\w{6,}/g;
const TEMPORARY_NAME = /(?<=\/tmp\/)[\w.-]+/g;

/** Return a short hash that is equal for equal calls with the same output, whatever the order of their keys. */
export function callDigest(tool: string, args: unknown, result: unknown): string {
  const sortKeys = (_key: string, value: unknown) =>
    isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  const steady = (_key: string, value: unknown) => (typeof value === "string" ? withoutIncidentals(value) : value);
  return createHash("sha256")
    .update(JSON.stringify([tool, args], sortKeys))
    .update(JSON.stringify([Object(result).content ?? result], steady))
    .digest("hex")
    .slice(0, 10);
}

function withoutIncidentals(output: string): string {
  return output
    .replaceAll(`${tmpdir()}/`, "/tmp/")
    .replace(INCIDENTAL, "")
    .replace(TEMPORARY_NAME, (name) => name.replace(RANDOM_PART, ""));
}
