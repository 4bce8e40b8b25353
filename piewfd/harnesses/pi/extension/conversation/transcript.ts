/**
 * Reads and writes an agent's session file, and works out from it where interrupted work stopped.
 *
 * The turns of a handle share one file. Each attempt at a later turn has its own section there, which begins with a
 * marker entry. A file without markers is one section. A fork's file begins with a copy of its parent's sections.
 */

import { closeSync, fchmodSync, ftruncateSync, openSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { type AssistantMessage, contentText, type ToolCall, type ToolResultMessage } from "@earendil-works/pi-ai";
import { type AgentSession, type SessionEntry, SessionManager } from "@earendil-works/pi-coding-agent";
import { type Exchange, Failure, messageOf } from "../exchange.ts";
import { wrapTranscriptWrites } from "../pi-internals.ts";
import { throwIfRevoked } from "../running-code.ts";
import { type Continuation, RESULT_TOOL, type RunAgent } from "../wire.ts";
import { ACCEPTED, CONTINUE, CUT_OFF, NOT_RUN } from "./prompts.ts";

const NOTE = "piewf.note";
const RESULT = "piewf.result";
const REWOUND = "piewf.rewound";
const SECTION_MARKER = "piewf.section";

export type Accepted = { value: unknown };
export type SavedReply = { id: string; message: AssistantMessage };

/**
 * Open or create the session file, and add a result for each call that a crash left without one, as providers require.
 * Any failed write halts the exchange, because work that is not saved would be paid for twice.
 */
export function openTranscript({ sessionFile, cwd, continuation }: RunAgent, exchange: Exchange): SessionManager {
  const write = haltingOnFailure(exchange);
  const transcript = write(() => openPrivateFile(sessionFile, cwd));
  wrapTranscriptWrites(transcript, write);
  if (continuation) enterSection(transcript, continuation);
  const past = sectionBranch(transcript);
  for (const call of unansweredCalls(past)) {
    const wasAccepted = call.name === RESULT_TOOL && acceptedResult(past) !== undefined; // A later turn reads it.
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

/** Open a session file that only its owner can read. */
function openPrivateFile(file: string, cwd: string): SessionManager {
  const descriptor = openSync(file, "a+", 0o600);
  try {
    fchmodSync(descriptor, 0o600);
    // Pi skips a partly written line unless it is the first, so only that one is removed. On a full disk, removing any
    // other would free just enough room to request another reply that cannot be saved.
    if (!readFileSync(descriptor).includes("\n")) ftruncateSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
  return SessionManager.open(file, dirname(file), cwd);
}

/** Return a wrapper that halts on a failed write. It refuses later ones, which would join half a line or hide a gap. */
function haltingOnFailure(exchange: Exchange): <T>(write: () => T) => T {
  let failure: Failure | undefined;
  return (write) => {
    throwIfRevoked(exchange);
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

/** Build a message for the model that is not its task. */
export function note(text: string) {
  return { customType: NOTE, content: text, display: true };
}

/** Save the task without sending a request, for a person who takes over an agent before it has begun. */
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

/**
 * Go back to a saved reply and return its ID. So a replayed reply is counted once, and stays as the provider signed it.
 * A new entry makes that stick, because Pi reopens a file at its last line.
 */
export function rewindTo(session: AgentSession, reply: SavedReply): string {
  session.sessionManager.branch(reply.id);
  session.sessionManager.appendCustomEntry(REWOUND);
  session.refreshContext();
  return reply.id;
}

/** Drop the last "continue" note if no reply followed. An agent that waits for hours would collect one per probe. */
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
  return messagesOf(entries).some(({ role }) => role === "user");
}

/** Return the notes that are not in the transcript yet. A note that was sent twice must appear twice. */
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

/** Return the result call if it was the last reply's only call. It is paid for, and may not have been validated. */
export function lastResultCall(entries: SessionEntry[]): ToolCall | undefined {
  const reply = lastReply(entries)?.message;
  const [call, ...others] = reply && reply.stopReason !== "length" ? toolCallsOf(reply) : [];
  return call?.name === RESULT_TOOL && others.length === 0 ? call : undefined;
}

/** Return the last reply if its calls were interrupted, and each of them either never began or is `repeatable`. */
export function replayableReply(entries: SessionEntry[], repeatable: string[] = []): SavedReply | undefined {
  const reply = lastReply(entries);
  if (!reply || !callsWorkTools(reply.message)) return undefined;
  const results = resultsAfter(reply, entries).filter(({ toolName }) => toolName !== RESULT_TOOL);
  const isSafe = (result: ToolResultMessage) => saysNotRun(result) || repeatable.includes(result.toolName);
  return results.every(isSafe) && results.some(wasInterrupted) ? reply : undefined;
}

/** Whether Pi will run tools other than the result tool. It runs none for a reply that hit the output limit. */
export function callsWorkTools(reply: AssistantMessage): boolean {
  return reply.stopReason !== "length" && toolCallsOf(reply).some(({ name }) => name !== RESULT_TOOL);
}

export function toolCallsOf(reply: AssistantMessage): ToolCall[] {
  return reply.content.filter((part) => part.type === "toolCall");
}

/** Whether a reply is complete. One that failed or was aborted may hold half a call, which must be ignored. */
export function isFinished(reply: AssistantMessage): boolean {
  return reply.stopReason !== "error" && reply.stopReason !== "aborted";
}

export function messagesOf(entries: SessionEntry[]) {
  return entries.flatMap((entry) => (entry.type === "message" ? [entry.message] : []));
}

function lastReply(entries: SessionEntry[]): SavedReply | undefined {
  for (const entry of entries.toReversed()) {
    if (entry.type !== "message" || entry.message.role !== "assistant") continue;
    if (isFinished(entry.message)) return { id: entry.id, message: entry.message };
  }
  return undefined;
}

function resultsAfter(reply: SavedReply, entries: SessionEntry[]): ToolResultMessage[] {
  const messages = messagesOf(entries);
  return messages.slice(messages.indexOf(reply.message)).filter((message) => message.role === "toolResult");
}

/** Whether a call never began. One that ran has a duration, whatever its output says. */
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

/** Move to the end of a section, or start it if it is new. */
function enterSection(transcript: SessionManager, { section, after }: Continuation): void {
  const end = entriesOf(section, transcript.getEntries()).at(-1)?.id ?? after;
  if (!transcript.getEntry(end)) {
    const advice = "To start it again, retry with --rerun and its name.";
    throw new Failure("RESUME_INCOMPATIBLE", `The handle's transcript has lost the end of its last turn. ${advice}`);
  }
  transcript.branch(end);
  transcript.appendCustomEntry(SECTION_MARKER, section);
}

/** Return the entries of the current section that the model sees. */
export function sectionBranch(transcript: SessionManager): SessionEntry[] {
  return lastSection(transcript.getBranch());
}

/** Return all entries of the current section, including those on abandoned branches. */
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
