/**
 * Keeps a long-lived host's credentials current, without ending the sessions that it holds.
 *
 * Pi keeps the output of a `!command` key for the life of its process, and the AWS SDK does so with its files. Both
 * are looked at again at each launch or resume, and before the next session with a provider that has refused a key.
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
const refusingProviders = new Set<string>();
const awsFiles = Object.entries({ AWS_SHARED_CREDENTIALS_FILE: "credentials", AWS_CONFIG_FILE: "config" }).map(
  ([variable, name]) => {
    const path = resolve((process.env[variable] || `~/.aws/${name}`).replace(/^~(?=\/)/, homedir));
    return { variable, path, modifiedAt: undefined as number | undefined };
  },
);

/** Note that a provider has refused a request in a way that another key may cure. */
export function noteRefusal(provider: string): void {
  refusingProviders.add(provider);
}

/** Look at a provider's credentials again if it has refused a request since the last look. */
export async function refreshIfRefused(runtime: ModelRuntime, provider: string): Promise<void> {
  if (refusingProviders.delete(provider)) await Promise.all([refreshKey(runtime, provider), refreshAwsFiles()]);
}

/** Look at every provider's credentials again. */
export async function refreshCredentials(runtime: ModelRuntime): Promise<void> {
  const stored = await runtime.listCredentials();
  await Promise.all([...stored.map(({ providerId }) => refreshKey(runtime, providerId)), refreshAwsFiles()]);
}

/** Have Pi run a key's command again if it now prints another key. One that fails, as in a locked vault, keeps it. */
async function refreshKey(runtime: ModelRuntime, provider: string): Promise<void> {
  const stored = readStoredCredential(provider);
  const command = stored?.type === "api_key" ? stored.key : undefined;
  if (!command?.startsWith("!")) return;
  if (!knownCommands.has(command)) return void knownCommands.add(command); // Pi is about to run it for the first time.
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
