/** Gives an agent in a worktree the context files of the user's checkout, and keeps its edits in its own files. */

import { readlink, realpath } from "node:fs/promises";
import { basename, dirname, isAbsolute, join, relative, resolve } from "node:path";
import { type ExtensionAPI, getAgentDir, loadProjectContextFiles } from "@earendil-works/pi-coding-agent";
import type { InWorktree, RunAgent } from "../wire.ts";
import { resolveToolPath } from "./tool-paths.ts";

type ContextFile = { path: string; content: string };

/** The most links that the kernel follows. */
const MAX_SYMLINKS = 40;

/** Replace the context files that Pi found above the worktree, in the store, with those above the checkout. */
export function checkoutContextFiles(request: RunAgent, found: ContextFile[]): ContextFile[] {
  const worktree = worktreeOf(request);
  if (!worktree) return found;
  const agentDir = resolve(getAgentDir());
  const outer = loadProjectContextFiles({ cwd: worktree.checkout, agentDir }).filter(
    ({ path }) => dirname(path) === agentDir || dirname(path) !== worktree.checkout,
  );
  return [...outer, ...found.filter(({ path }) => isWithin(worktree.root, path))];
}

/**
 * Block `write` and `edit` in the user's checkout, and in the worktrees whose paths a fork remembers from its parent.
 * Call it after the extensions that may rewrite a call.
 */
export function guardCheckout(pi: ExtensionAPI, request: RunAgent): void {
  const worktree = worktreeOf(request);
  if (!worktree) return;
  pi.on("tool_call", async ({ toolName, input }) => {
    const { path } = input as { path?: unknown };
    if ((toolName !== "write" && toolName !== "edit") || typeof path !== "string") return undefined;
    const reason = await reasonToBlock(resolveToolPath(toolName, path, request.cwd), worktree);
    return reason ? { block: true, reason } : undefined;
  });
}

/**
 * Refuse, once, a command that names a folder which the conversation has left. Its system prompt and its history
 * still name that folder, so a `cd` there is most likely a slip.
 */
export function guardEarlierFolders(pi: ExtensionAPI, request: RunAgent): void {
  const worktree = worktreeOf(request);
  if (!worktree) return;
  const refused = new Set<string>();
  pi.on("tool_call", ({ toolName, input }, { sessionManager }) => {
    const { command } = input as { command?: unknown };
    if (toolName !== "bash" || typeof command !== "string" || refused.has(command)) return undefined;
    const hasMoved = !isWithin(worktree.root, sessionManager.getHeader()?.cwd ?? worktree.root);
    const elsewhere = without(worktree.root, command); // The store may be inside the checkout.
    const names = (folder: string) => without(folder, elsewhere) !== elsewhere;
    const left = [...(worktree.earlier ?? []), ...(hasMoved ? [worktree.checkout] : [])].find(names);
    if (!left) return undefined;
    refused.add(command);
    const reason =
      `The command was not run: it names ${left}, but you now work in ${worktree.root}. Use that instead. ` +
      "If you only mean to read the earlier folder, send the same command again.";
    return { block: true, reason };
  });
}

/** Remove each mention of a folder from a command, but not of another whose name begins in the same way. */
function without(folder: string, command: string): string {
  return command.replaceAll(folder, (found, at) => (/^[\w.-]/.test(command.slice(at + found.length)) ? found : ""));
}

/** Return the agent's worktree, unless a setup hook has moved the agent out of it. */
function worktreeOf({ worktree, cwd }: RunAgent): InWorktree | undefined {
  return worktree && isWithin(worktree.root, cwd) ? worktree : undefined;
}

async function reasonToBlock(path: string, worktree: InWorktree): Promise<string | undefined> {
  const [file, root, checkout, store, ...earlier] = await Promise.all([
    resolveWriteTarget(path),
    resolveWriteTarget(worktree.root),
    resolveWriteTarget(worktree.checkout),
    resolveWriteTarget(worktree.store),
    ...(worktree.earlier ?? []).map((each) => resolveWriteTarget(each)),
  ]);
  const refusal = (where: string) =>
    `Nothing was written: ${path} is in ${where}, and you work in the worktree ${worktree.root}.`;
  const left = earlier.find((each) => isWithin(each, file));
  if (left)
    return `${refusal("a worktree that you have left")} Use ${join(worktree.root, relative(left, file))} instead.`;

  // A store inside the checkout holds the run's other worktrees, and none of the user's files.
  const belongsToRun = (each: string) => isWithin(root, each) || (isWithin(store, each) && !isWithin(store, checkout));
  const belongsToUser = (each: string) => isWithin(checkout, each) && !belongsToRun(each);
  // The path as it is written counts too, since a link in the checkout may lead out of it.
  const inCheckout = belongsToRun(file) ? undefined : [file, path].find(belongsToUser);
  if (!inCheckout) return undefined;

  const inUsers = refusal("the user's checkout");
  const counterpart = join(worktree.root, relative(checkout, inCheckout));
  return belongsToUser(await resolveWriteTarget(counterpart))
    ? `${inUsers} A symbolic link leads from ${counterpart} to the checkout. Replace the link with a copy first.`
    : `${inUsers} Use ${counterpart} instead.`;
}

/** Return the real path that a write would reach, even if the file, its folders or a link's target do not exist. */
async function resolveWriteTarget(path: string, links = { left: MAX_SYMLINKS }): Promise<string> {
  const existing = await realpath(path).catch(() => undefined);
  if (existing) return existing;
  const folder = await resolveWriteTarget(dirname(path), links);
  const entry = join(folder, basename(path));
  const target = await readlink(entry).catch(() => undefined);
  return target && links.left-- > 0
    ? resolveWriteTarget(isAbsolute(target) ? target : `${folder}/${target}`, links)
    : entry;
}

function isWithin(folder: string, path: string): boolean {
  return !/^\.\.(\/|$)/.test(relative(folder, path));
}
