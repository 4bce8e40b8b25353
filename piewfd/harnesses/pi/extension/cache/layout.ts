/**
 * Orders a conversation so that agents in different folders begin their prompts alike. A cache matches only a prefix.
 *
 * The folder comes last in the system prompt. If a conversation goes on in another folder, as a fork's may, the system
 * prompt stays as it was and a later message names the new one.
 */

import type { AgentMessage } from "@earendil-works/pi-agent-core";
import { contentText, type SystemMessage } from "@earendil-works/pi-ai";

const FOLDER_SECTION = /\n\n<cwd>\n.*\n<\/cwd>/g;

/** Split a system prompt into what like agents share, and the section that names the folder, which may be "". */
export function splitOffFolder(prompt: string): [shared: string, folder: string] {
  const found = [...prompt.matchAll(FOLDER_SECTION)].at(-1); // A context file, which comes earlier, may quote one.
  if (!found) return [prompt, ""];
  return [prompt.slice(0, found.index) + prompt.slice(found.index + found[0].length), found[0].trim()];
}

/** Replace each change of the system prompt's folder with a note, which follows the message that began that turn. */
export function withMovesAsNotes(messages: AgentMessage[]): AgentMessage[] {
  const result: AgentMessage[] = [];
  let note: AgentMessage | undefined;
  for (const [index, message] of messages.entries()) {
    if (index > 0 && message.role === "system" && message.sections?.cwd) {
      const { cwd, ...sections } = message.sections;
      const { content, toolsAdded, toolsRemoved, timestamp } = message;
      const hasMore = content || toolsAdded?.length || toolsRemoved?.length || Object.keys(sections).length > 0;
      if (hasMore) result.push({ ...message, sections });
      note = { role: "user", content: [{ type: "text", text: movedTo(cwd) }], timestamp };
      continue;
    }
    if (note && message.role === "assistant") {
      result.push(note);
      note = undefined;
    }
    result.push(message);
  }
  return note ? [...result, note] : result;
}

function movedTo(section: string): string {
  return (
    `Your working directory has changed. From here on it is:\n${section}\n` +
    "Relative paths and commands start there. Do not change any file under an earlier working directory: " +
    "use its counterpart in this one, which may differ from what you have read."
  );
}

/** Return the section of the system prompt that names the folder in which a conversation began. */
export function firstFolder([head]: AgentMessage[]): string | undefined {
  return (head?.role === "system" && head.sections?.cwd) || undefined;
}

/** End the leading system prompt with the folder that it had in `original`, before extensions rewrote it. */
export function withFirstFolderLast(messages: AgentMessage[], original: AgentMessage[]): AgentMessage[] {
  const [head, folder] = [messages[0], firstFolder(original)];
  return head?.role === "system" && folder ? messages.with(0, endedWith(head, folder)) : messages;
}

function endedWith(head: SystemMessage, folder: string): SystemMessage {
  const { cwd, ...sections } = head.sections ?? {};
  if (cwd) return { ...head, sections: { ...sections, cwd } };
  // An extension has replaced the sections with one text.
  const [shared, current] = splitOffFolder(contentText(head.content));
  return current ? { ...head, content: `${shared}\n\n${folder}` } : head;
}
