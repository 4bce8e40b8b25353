/**
 * Edits the body of a model request, in place, so that the provider caches what other agents can use.
 *
 * Anthropic's cache has entries only at marked blocks. The mark is `cache_control` on the block, in its own API and in
 * gateways' chat completions, and a `cachePoint` after the block on Bedrock. A body that has no marks is given none.
 */

import { isObject } from "../util.ts";
import { splitOffFolder } from "./layout.ts";

const MAX_MARKS = 4;

type Block = { type?: string; text?: string; cache_control?: object; cachePoint?: object };
type Message = { role: string; content?: string | Block[] | null };
type Payload = { tools?: Block[]; system?: string | Block[]; messages?: Message[] };

/** Replace Pi's cache key, which is its session's ID, so that like agents reach the same cache. */
export function shareCacheKey(payload: unknown, sessionId: string, key: () => string): void {
  if (!isObject(payload)) return;
  for (const name of ["prompt_cache_key", "promptCacheKey"]) if (payload[name] === sessionId) payload[name] = key();
}

/** Mark the end of the shared system prompt, and the end of the conversation that this turn continues. */
export function markSharedPrefixes(payload: unknown): void {
  if (!isObject(payload) || !Array.isArray(payload.messages)) return;
  const { tools = [], system, messages = [] } = payload as Payload;
  markBeforeFolder(blocksOf(system ?? messages[0]?.content));
  const blocks = [...tools, ...blocksOf(system), ...messages.flatMap(({ content }) => blocksOf(content))];
  markEndOfHistory(messages, blocks.filter(isMark));
}

function markBeforeFolder(system: Block[]): void {
  for (const [at, block] of system.entries()) {
    const [shared, folder] = splitOffFolder(block.text ?? "");
    const isOnBedrock = system[at + 1]?.cachePoint !== undefined;
    if (!folder || !shared.trim() || !(block.cache_control || isOnBedrock)) continue;
    block.text = shared;
    if (isOnBedrock) system.splice(at + 2, 0, { text: folder });
    else system.splice(at + 1, 0, { type: "text", text: folder });
    return;
  }
}

/** Mark the result of the last reply if messages follow it. Forks differ from there on, and Pi marks only the end. */
function markEndOfHistory(messages: Message[], marks: Block[]): void {
  const reply = messages.findLastIndex(({ role }) => role === "assistant");
  const [results, ...later] = messages.slice(reply + 1).filter(({ role }) => role === "user" || role === "tool");
  const [first, last] = [marks[0], marks.at(-1)];
  if (reply < 0 || !results || later.length === 0 || !first || !last) return;
  if (typeof results.content === "string") results.content = [{ type: "text", text: results.content }];
  const blocks = blocksOf(results.content);
  const end = blocks.at(-1);
  if (!end || isMark(end) || end.text === "") return;
  if (last.cachePoint) {
    if (marks.length < MAX_MARKS) blocks.push({ ...last });
    return;
  }
  end.cache_control = last.cache_control;
  if (marks.length >= MAX_MARKS) delete first.cache_control; // It has the shortest prefix.
}

function blocksOf(content: Message["content"]): Block[] {
  return Array.isArray(content) ? content : [];
}

function isMark(block: Block): boolean {
  return Boolean(block.cache_control ?? block.cachePoint);
}
