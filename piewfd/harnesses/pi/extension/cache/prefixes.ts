/** Identifies the beginnings of a prompt that other agents' prompts may share. Only hashes leave the host. */

import { createHash, type Hash } from "node:crypto";
import type { AgentMessage } from "@earendil-works/pi-agent-core";
import { getCurrentSystemPrompt, getCurrentTools } from "@earendil-works/pi-ai";
import { convertToLlm } from "@earendil-works/pi-coding-agent";
import type { PromptPrefix } from "../wire.ts";
import { firstFolder, splitOffFolder } from "./layout.ts";

const CHARACTERS_PER_TOKEN = 4;
const KEY_LENGTH = 32;

/** Return the key of the tools and the system prompt that a conversation began with, whatever its folder. */
export function cacheKeyOf(messages: AgentMessage[]): string {
  const head = messages.slice(0, 1);
  const [shared] = splitOffFolder(getCurrentSystemPrompt(head));
  return keyOf(createHash("sha256").update(JSON.stringify([getCurrentTools(head), shared])));
}

/**
 * List a prompt's prefixes at which providers cache, shortest first: the shared system prompt, the previous request,
 * the conversation before this turn, and the whole. Prompts whose `settings` differ have none in common.
 */
export function prefixesOf(messages: AgentMessage[], systemPrompt: string, settings: unknown): PromptPrefix[] {
  const hash = createHash("sha256");
  let characters = 0;
  function add(...parts: unknown[]): void {
    const text = JSON.stringify(parts);
    hash.update(text);
    characters += text.length;
  }
  const soFar = () => ({ key: keyOf(hash.copy()), tokens: Math.round(characters / CHARACTERS_PER_TOKEN) });

  add(settings, getCurrentTools(messages), splitOffFolder(systemPrompt)[0]);
  const prefixes = [soFar()];
  add(firstFolder(messages));
  const turns = convertToLlm(messages).filter(({ role }) => role !== "system");
  const reply = turns.findLastIndex(({ role }) => role === "assistant");
  const ends = [reply - 1, turns.findLastIndex(({ role }) => role === "toolResult"), turns.length - 1];
  for (const [index, { role, content }] of turns.entries()) {
    add(role, content);
    if (ends.includes(index)) prefixes.push(soFar());
  }
  return prefixes;
}

function keyOf(hash: Hash): string {
  return hash.digest("hex").slice(0, KEY_LENGTH);
}
