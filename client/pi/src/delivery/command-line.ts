/** Pi drops a prompt on its command line if a turn has begun before it gets to it. */

import { type ExtensionAPI, parseArgs } from "@earendil-works/pi-coding-agent";
import type { Opening } from "../index.ts";

export function hasPromptToSend(pi: ExtensionAPI, { ctx, isFirst, prompts }: Opening): boolean {
  if (!isFirst || ctx.mode !== "tui") return false;
  const { messages, fileArgs } = parseArgs(process.argv.slice(2));
  const commands = pi.getCommands().flatMap(({ name, source }) => (source === "extension" ? [`/${name}`] : []));
  const given = messages.filter((message) => message && !commands.includes(message.split(" ", 1).join()));
  return prompts < Math.max(given.length, Math.min(fileArgs.length, 1)); // files go with the first message
}
