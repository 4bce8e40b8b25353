/**
 * Keeps a long-lived host's credentials current, without ending the sessions that it holds.
 *
 * Pi keeps the output of a `!command` key for the life of its process, and the AWS SDK does so with its files. Both
 * are stale after a launch, a resume or a refused key. A command may be slow or ask for a password, so it is run again
 * only when its provider is next used.
 */

import { exec } from "node:child_process";
import { stat } from "node:fs/promises";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { promisify } from "node:util";
import { type ModelRuntime, readStoredCredential } from "@earendil-works/pi-coding-agent";
import { cachedCommandKey } from "../pi-internals.ts";

/** As long as Pi gives the command. */
const COMMAND_MS = 10_000;

/** The keys that have been replaced. A request that was in flight may still come back with one in its error. */
export const formerKeys = new Set<string>();

const knownCommands = new Set<string>();
const staleProviders = new Set<string>();
/** Each provider's latest refresh, for which all the agents that start meanwhile wait. */
const refreshes = new Map<string, Promise<unknown>>();
const awsFiles = Object.entries({ AWS_SHARED_CREDENTIALS_FILE: "credentials", AWS_CONFIG_FILE: "config" }).map(
  ([variable, name]) => {
    const path = resolve((process.env[variable] || `~/.aws/${name}`).replace(/^~(?=\/)/, homedir));
    return { variable, path, modifiedAt: undefined as number | undefined };
  },
);

/** Note that a provider has refused a request in a way that another key may cure. */
export function noteRefusal(provider: string): void {
  staleProviders.add(provider);
}

/** Mark as stale the key of each command that Pi has run, as a project is loaded. */
export async function markCredentialsStale(runtime: ModelRuntime): Promise<void> {
  await refreshAwsFiles();
  for (const { providerId } of await runtime.listCredentials()) {
    const command = keyCommand(providerId);
    if (!command || isFirstRun(command)) continue;
    staleProviders.add(providerId);
    // Pi lists no models for a provider without a key, so nothing would ever use it.
    if (!(await cachedCommandKey(runtime, command)).key) await refreshIfStale(runtime, providerId);
  }
}

/** Look at a provider's credentials again if they are stale. Call it before they are used. */
export async function refreshIfStale(runtime: ModelRuntime, provider: string): Promise<void> {
  if (staleProviders.delete(provider)) {
    refreshes.set(provider, Promise.all([refreshKey(runtime, provider), refreshAwsFiles()]));
  }
  await refreshes.get(provider);
}

function keyCommand(provider: string): string | undefined {
  const stored = readStoredCredential(provider);
  return stored?.type === "api_key" && stored.key?.startsWith("!") ? stored.key : undefined;
}

/** Note that Pi is about to read a command's key, and return whether it will run the command for that. */
function isFirstRun(command: string): boolean {
  const isNew = !knownCommands.has(command);
  knownCommands.add(command);
  return isNew;
}

/** Have Pi run a key's command again if it now prints another key. One that fails, as in a locked vault, keeps it. */
async function refreshKey(runtime: ModelRuntime, provider: string): Promise<void> {
  const command = keyCommand(provider);
  if (!command || isFirstRun(command)) return;
  const running = promisify(exec)(command.slice(1), { timeout: COMMAND_MS });
  running.child.stdin?.end();
  const latest = (await running.catch(() => undefined))?.stdout.trim();
  const cached = await cachedCommandKey(runtime, command);
  if (!latest || latest === cached.key) return;
  if (cached.key) formerKeys.add(cached.key);
  await cached.forget();
}

/** Have the AWS SDK read each of its files that has changed. It caches them by path, so the path gains a slash. */
async function refreshAwsFiles(): Promise<void> {
  for (const file of awsFiles) {
    const modifiedAt = (await stat(file.path).catch(() => undefined))?.mtimeMs ?? 0;
    if (file.modifiedAt !== undefined && file.modifiedAt !== modifiedAt) {
      file.path = `/${file.path}`;
      process.env[file.variable] = file.path;
    }
    file.modifiedAt = modifiedAt;
  }
}
