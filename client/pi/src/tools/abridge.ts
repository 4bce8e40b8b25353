/** Keeps a report on a huge run from filling the model's context. A script in codemode still gets all of it. */

import { type Answer, answer, type Details } from "./invocation.ts";

const WHOLE_LIMIT = 16 * 1024;
const MOST_ITEMS = 20;
const LONGEST_TEXT = 500;

/** `ranked` gives the value with the most telling items of each list first. */
export function abridged(value: object, details: Details, ranked: () => object = () => value): Answer {
  const whole = answer(value, details);
  if (JSON.stringify(value).length <= WHOLE_LIMIT) return whole;
  return { ...whole, content: [{ type: "text", text: JSON.stringify(ranked(), (_, each) => cut(each)) }] };
}

function cut(value: unknown): unknown {
  if (Array.isArray(value) && value.length > MOST_ITEMS) {
    return [...value.slice(0, MOST_ITEMS), `… ${value.length - MOST_ITEMS} more`];
  }
  if (typeof value !== "string" || value.length <= LONGEST_TEXT) return value;
  return `${value.slice(0, LONGEST_TEXT / 2)} … ${value.slice(-LONGEST_TEXT / 2)}`.toWellFormed(); // advice comes last
}
