/** Identifies the beginnings of a prompt that other agents' prompts may share. Only hashes leave the host. */

import { createHash } from "node:crypto";
import { getCurrentSystemPrompt, getCurrentTools, type Message } from "@earendil-works/pi-ai";
import type { PromptPrefix } from "../wire.ts";
import { splitOffFolder } from "./layout.ts";

const CHARACTERS_PER_TOKEN = 4;
const KEY_LENGTH = 32;

/** Return the key of the tools and the system prompt that a conversation began with, whatever its folder. */
export function cacheKeyOf(messages: Message[]): string {
  return prefixesOf(messages.slice(0, 1), "")[0].key;
}

/**
 * List a prompt's prefixes at which providers cache, shortest first: the shared system prompt, the previous request,
 * the conversation before this turn, and the whole. Prompts whose `settings` differ have none in common.
 */
export function prefixesOf(messages: Message[], settings: string): [PromptPrefix, ...PromptPrefix[]] {
  const hash = createHash("sha256");
  let characters = 0;
  function add(...parts: unknown[]): void {
    const text = JSON.stringify(parts);
    hash.update(text);
    characters += text.length;
  }
  const soFar = () => ({
    key: hash.copy().digest("hex").slice(0, KEY_LENGTH),
    tokens: Math.round(characters / CHARACTERS_PER_TOKEN),
  });

  const [shared, folder] = splitOffFolder(getCurrentSystemPrompt(messages));
  add(settings, getCurrentTools(messages), shared);
  const prefixes: ReturnType<typeof prefixesOf> = [soFar()];
  add(folder);
  const turns = messages.filter(({ role }) => role !== "system");
  const reply = turns.findLastIndex(({ role }) => role === "assistant");
  const ends = [reply - 1, turns.findLastIndex(({ role }) => role === "toolResult"), turns.length - 1];
  for (const [index, { role, content }] of turns.entries()) {
    add(role, content);
    if (ends.includes(index)) prefixes.push(soFar());
  }
  return prefixes;
}
