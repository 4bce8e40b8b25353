/**
 * A handle's turns share one session file. Each attempt at a later turn has a section of its own there, which begins
 * with a heading. A file without a heading is all one section.
 */

import type { SessionEntry, SessionManager } from "@earendil-works/pi-coding-agent";
import { Failure } from "../exchange.ts";
import type { Continuation } from "../wire.ts";

const HEADING = "piewf.section";

/** Leaves the session at the end of that section, which is begun if it is new. */
export function enterSection(transcript: SessionManager, { section, after }: Continuation): void {
  const end = entriesOf(section, transcript.getEntries()).at(-1)?.id ?? after;
  if (!transcript.getEntry(end)) {
    const advice = "To begin it anew, retry with --rerun and its name.";
    throw new Failure("RESUME_INCOMPATIBLE", `The handle's transcript has lost the end of its last turn. ${advice}`);
  }
  transcript.branch(end);
  transcript.appendCustomEntry(HEADING, section);
}

/** What the model sees of the present section. */
export function ownBranch(transcript: SessionManager): SessionEntry[] {
  return lastSection(transcript.getBranch());
}

/** All of the present section, what was set aside included. */
export function ownEntries(transcript: SessionManager): SessionEntry[] {
  return lastSection(transcript.getEntries());
}

function lastSection(entries: SessionEntry[]): SessionEntry[] {
  return entriesOf(entries.map(headingOf).findLast(Boolean), entries);
}

function entriesOf(section: string | undefined, entries: SessionEntry[]): SessionEntry[] {
  let current: string | undefined;
  return entries.filter((entry) => {
    current = headingOf(entry) ?? current;
    return current === section;
  });
}

function headingOf(entry: SessionEntry): string | undefined {
  return entry.type === "custom" && entry.customType === HEADING ? (entry.data as string) : undefined;
}
