/** A session's file, and what it says about work that was interrupted. Only its owner can read it. */

import { closeSync, fchmodSync, ftruncateSync, openSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import type { AssistantMessage, ToolCall } from "@earendil-works/pi-ai";
import { type SessionEntry, SessionManager } from "@earendil-works/pi-coding-agent";
import { type Exchange, Failure, messageOf } from "./exchange.ts";
import { RESULT_TOOL } from "./wire.ts";
import { CUT_OFF, NOT_RUN } from "./wording.ts";

const NOTE = "piewf.note";
const RESULT = "piewf.result";

export type Accepted = { value: unknown };

/**
 * Opens or creates the file, and gives every call that a crash left open the result that providers insist on.
 * The exchange halts if a write fails, whoever made it: work that is not saved would be paid for twice.
 */
export function openTranscript(file: string, cwd: string, exchange: Exchange): SessionManager {
  const write = haltingOnFailure(exchange);
  const transcript = write(() => open(file, cwd));
  const persist = transcript._persist.bind(transcript);
  transcript._persist = (entry) => write(() => persist(entry));
  for (const call of openCalls(transcript.getBranch())) {
    transcript.appendMessage({
      role: "toolResult",
      toolCallId: call.id,
      toolName: call.name,
      content: [{ type: "text", text: call.name === RESULT_TOOL ? NOT_RUN : CUT_OFF }],
      isError: true,
      timestamp: Date.now(),
    });
  }
  return transcript;
}

function open(file: string, cwd: string): SessionManager {
  const descriptor = openSync(file, "a+", 0o600);
  try {
    fchmodSync(descriptor, 0o600);
    // Pi skips a torn line, unless it is the first. On a full disk, cutting off any other would make just enough room
    // to ask again for a reply that cannot be saved.
    if (!readFileSync(descriptor).includes("\n")) ftruncateSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
  return SessionManager.open(file, dirname(file), cwd);
}

/** No write follows one that failed: it would be joined to half a line, or hide a gap. */
function haltingOnFailure(exchange: Exchange): <T>(write: () => T) => T {
  let failure: Failure | undefined;
  return (write) => {
    if (failure) throw failure;
    try {
      return write();
    } catch (error) {
      failure = new Failure("STORAGE_FAILED", `The agent's transcript could not be saved: ${messageOf(error)}`);
      exchange.halt(failure);
      throw failure;
    }
  };
}

/** Text for the model that is not the task. */
export function note(text: string) {
  return { customType: NOTE, content: text, display: true };
}

export function recordNote(transcript: SessionManager, text: string): void {
  transcript.appendCustomMessageEntry(NOTE, text, true);
}

export function recordResult(transcript: SessionManager, accepted: Accepted): void {
  transcript.appendCustomEntry(RESULT, accepted);
}

export function holdsTask(entries: SessionEntry[]): boolean {
  return entries.some((entry) => entry.type === "message" && entry.message.role === "user");
}

export function holdsNote(entries: SessionEntry[], text: string): boolean {
  return entries.some(
    (entry) => entry.type === "custom_message" && entry.customType === NOTE && entry.content === text,
  );
}

export function acceptedResult(entries: SessionEntry[]): Accepted | undefined {
  const entry = entries.findLast((entry) => entry.type === "custom" && entry.customType === RESULT);
  return entry?.type === "custom" ? (entry.data as Accepted) : undefined;
}

/** A result that was the whole of the last reply. It is paid for, and may never have been judged. */
export function lastSubmission(entries: SessionEntry[]): ToolCall | undefined {
  const reply = lastReply(entries);
  const [call, ...others] = reply && reply.stopReason !== "length" ? callsOf(reply) : [];
  return call?.name === RESULT_TOOL && others.length === 0 ? call : undefined;
}

export function callsOf(reply: AssistantMessage): ToolCall[] {
  return reply.content.filter((part) => part.type === "toolCall");
}

/** A request that failed may leave half a call behind, which means nothing. */
export function isFinished(reply: AssistantMessage): boolean {
  return reply.stopReason !== "error" && reply.stopReason !== "aborted";
}

function messagesOf(entries: SessionEntry[]) {
  return entries.flatMap((entry) => (entry.type === "message" ? [entry.message] : []));
}

function lastReply(entries: SessionEntry[]): AssistantMessage | undefined {
  return messagesOf(entries)
    .filter((message) => message.role === "assistant")
    .findLast(isFinished);
}

function openCalls(entries: SessionEntry[]): ToolCall[] {
  const reply = lastReply(entries);
  if (!reply) return [];
  const messages = messagesOf(entries);
  const results = messages.slice(messages.indexOf(reply)).filter((message) => message.role === "toolResult");
  return callsOf(reply).filter(({ id }) => !results.some(({ toolCallId }) => toolCallId === id));
}
