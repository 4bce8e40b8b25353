/** A session's file, and what it says about work that was interrupted. Only its owner can read it. */

import { closeSync, fchmodSync, ftruncateSync, openSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { type AssistantMessage, contentText, type ToolCall, type ToolResultMessage } from "@earendil-works/pi-ai";
import { type AgentSession, type SessionEntry, SessionManager } from "@earendil-works/pi-coding-agent";
import { type Exchange, Failure, messageOf } from "../exchange.ts";
import { wrapTranscriptWrites } from "../pi-internals.ts";
import { type Continuation, type Converse, RESULT_TOOL } from "../wire.ts";
import { ACCEPTED, CONTINUE, CUT_OFF, NOT_RUN } from "./prompts.ts";

const NOTE = "piewf.note";
const RESULT = "piewf.result";
const REWOUND = "piewf.rewound";

export type Accepted = { value: unknown };
export type SavedReply = { id: string; message: AssistantMessage };

/**
 * Opens or creates the file, and gives every call that a crash left open the result that providers insist on.
 * The exchange halts if a write fails, whoever made it: work that is not saved would be paid for twice.
 */
export function openTranscript({ sessionFile, cwd, continuation }: Converse, exchange: Exchange): SessionManager {
  const write = haltingOnFailure(exchange);
  const transcript = write(() => openPrivateFile(sessionFile, cwd));
  wrapTranscriptWrites(transcript, write);
  if (continuation) enterSection(transcript, continuation);
  const past = sectionBranch(transcript);
  for (const call of unansweredCalls(past)) {
    const wasAccepted = call.name === RESULT_TOOL && acceptedResult(past) !== undefined; // a later turn will read it
    transcript.appendMessage({
      role: "toolResult",
      toolCallId: call.id,
      toolName: call.name,
      content: [{ type: "text", text: wasAccepted ? ACCEPTED : call.name === RESULT_TOOL ? NOT_RUN : CUT_OFF }],
      isError: !wasAccepted,
      timestamp: Date.now(),
    });
  }
  return transcript;
}

function openPrivateFile(file: string, cwd: string): SessionManager {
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

/** Without a request, for a person who has the agent before it has begun. */
export function recordTask(session: AgentSession, text: string): void {
  session.sessionManager.appendMessage({ role: "user", content: [{ type: "text", text }], timestamp: Date.now() });
  session.refreshContext();
}

export function recordNote(transcript: SessionManager, text: string): void {
  transcript.appendCustomMessageEntry(NOTE, text, true);
}

export function recordResult(transcript: SessionManager, accepted: Accepted): void {
  transcript.appendCustomEntry(RESULT, accepted);
}

/** Sets aside all that followed a reply. Pi reopens a file at its last line, so only a new entry makes that last. */
export function rewindTo(session: AgentSession, reply: SavedReply): string {
  session.sessionManager.branch(reply.id);
  session.sessionManager.appendCustomEntry(REWOUND);
  session.refreshContext();
  return reply.id;
}

/** An agent that waits for hours is told to continue at every probe, and should read that once. */
export function dropUnansweredContinuation(session: AgentSession): void {
  const { sessionManager: transcript } = session;
  const past = sectionBranch(transcript);
  const at = past.findLastIndex((entry) => entry.type === "custom_message" && entry.content === CONTINUE);
  const [before, since] = [past[at - 1], past.slice(at + 1)];
  const saidNothing = messagesOf(since).every((message) => message.role === "assistant" && !isFinished(message));
  if (!before || !saidNothing || since.some(({ type }) => type === "compaction" || type === "custom_message")) return;
  transcript.branch(before.id);
  session.refreshContext();
}

export function hasTask(entries: SessionEntry[]): boolean {
  return entries.some((entry) => entry.type === "message" && entry.message.role === "user");
}

/** A note that was sent twice is to be read twice. */
export function unreadNotes(notes: string[], entries: SessionEntry[]): string[] {
  const read = entries.flatMap((entry) =>
    entry.type === "custom_message" && entry.customType === NOTE ? [entry.content] : [],
  );
  return notes.filter((text) => {
    const index = read.indexOf(text);
    if (index >= 0) read.splice(index, 1);
    return index < 0;
  });
}

export function acceptedResult(entries: SessionEntry[]): Accepted | undefined {
  const entry = entries.findLast((entry) => entry.type === "custom" && entry.customType === RESULT);
  return entry?.type === "custom" ? (entry.data as Accepted) : undefined;
}

/** A result that was the whole of the last reply. It is paid for, and may never have been judged. */
export function lastResultCall(entries: SessionEntry[]): ToolCall | undefined {
  const reply = lastReply(entries)?.message;
  const [call, ...others] = reply && reply.stopReason !== "length" ? toolCallsOf(reply) : [];
  return call?.name === RESULT_TOOL && others.length === 0 ? call : undefined;
}

/** The last reply, if its work was interrupted, and all of that is known not to have begun or is `repeatable`. */
export function replayableReply(entries: SessionEntry[], repeatable: string[] = []): SavedReply | undefined {
  const reply = lastReply(entries);
  if (!reply || !callsWorkTools(reply.message)) return undefined;
  const results = resultsAfter(reply, entries).filter(({ toolName }) => toolName !== RESULT_TOOL);
  const isSafe = (result: ToolResultMessage) => saysNotRun(result) || repeatable.includes(result.toolName);
  return results.every(isSafe) && results.some(wasInterrupted) ? reply : undefined;
}

/** Pi runs no call of a reply that hit the output limit. */
export function callsWorkTools(reply: AssistantMessage): boolean {
  return reply.stopReason !== "length" && toolCallsOf(reply).some(({ name }) => name !== RESULT_TOOL);
}

export function toolCallsOf(reply: AssistantMessage): ToolCall[] {
  return reply.content.filter((part) => part.type === "toolCall");
}

/** A request that failed may leave half a call behind, which means nothing. */
export function isFinished(reply: AssistantMessage): boolean {
  return reply.stopReason !== "error" && reply.stopReason !== "aborted";
}

function messagesOf(entries: SessionEntry[]) {
  return entries.flatMap((entry) => (entry.type === "message" ? [entry.message] : []));
}

function lastReply(entries: SessionEntry[]): SavedReply | undefined {
  return entries
    .flatMap((entry) =>
      entry.type === "message" && entry.message.role === "assistant" ? [{ id: entry.id, message: entry.message }] : [],
    )
    .findLast(({ message }) => isFinished(message));
}

function resultsAfter(reply: SavedReply, entries: SessionEntry[]): ToolResultMessage[] {
  const messages = messagesOf(entries);
  return messages.slice(messages.indexOf(reply.message)).filter((message) => message.role === "toolResult");
}

/** A call that ran has a duration, whatever its output says. */
function saysNotRun(result: ToolResultMessage): boolean {
  return result.durationMs === undefined && contentText(result.content) === NOT_RUN;
}

function wasInterrupted(result: ToolResultMessage): boolean {
  return saysNotRun(result) || (result.isError && contentText(result.content).endsWith(CUT_OFF));
}

function unansweredCalls(entries: SessionEntry[]): ToolCall[] {
  const reply = lastReply(entries);
  if (!reply) return [];
  const results = resultsAfter(reply, entries);
  return toolCallsOf(reply.message).filter(({ id }) => !results.some(({ toolCallId }) => toolCallId === id));
}

const SECTION_MARKER = "piewf.section";

/** Leaves the session at the end of that section, which is begun if it is new. */
export function enterSection(transcript: SessionManager, { section, after }: Continuation): void {
  const end = entriesOf(section, transcript.getEntries()).at(-1)?.id ?? after;
  if (!transcript.getEntry(end)) {
    const advice = "To begin it anew, retry with --rerun and its name.";
    throw new Failure("RESUME_INCOMPATIBLE", `The handle's transcript has lost the end of its last turn. ${advice}`);
  }
  transcript.branch(end);
  transcript.appendCustomEntry(SECTION_MARKER, section);
}

/** What the model sees of the present section. */
export function sectionBranch(transcript: SessionManager): SessionEntry[] {
  return lastSection(transcript.getBranch());
}

/** All of the present section, what was set aside included. */
export function sectionEntries(transcript: SessionManager): SessionEntry[] {
  return lastSection(transcript.getEntries());
}

function lastSection(entries: SessionEntry[]): SessionEntry[] {
  return entriesOf(entries.map(sectionStartedBy).findLast(Boolean), entries);
}

function entriesOf(section: string | undefined, entries: SessionEntry[]): SessionEntry[] {
  let current: string | undefined;
  return entries.filter((entry) => {
    current = sectionStartedBy(entry) ?? current;
    return current === section;
  });
}

function sectionStartedBy(entry: SessionEntry): string | undefined {
  return entry.type === "custom" && entry.customType === SECTION_MARKER ? (entry.data as string) : undefined;
}
