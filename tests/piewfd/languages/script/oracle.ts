// Plays scripts as Node would, with AsyncLocalStorage for the scope. A JSON list goes in, and one comes out.

import { AsyncLocalStorage } from "node:async_hooks";
import { json } from "node:stream/consumers";
import { setImmediate as drained } from "node:timers/promises";

const AsyncFunction = Object.getPrototypeOf(async () => {}).constructor;
const scope = new AsyncLocalStorage<string[]>();

async function play(source: string) {
  const trail: [string, string][] = [];
  const waiting: (() => void)[] = [];
  const shell = (command: string) => {
    trail.push([command, (scope.getStore() ?? []).join("/")]);
    return new Promise((resolve) => waiting.push(() => resolve(command)));
  };
  const parallel = (name: string, tasks: Record<string, () => unknown>) => {
    for (const [key, task] of Object.entries(tasks)) scope.run([...(scope.getStore() ?? []), name, key], task);
  };
  const value = new AsyncFunction("shell", "parallel", source)(shell, parallel);
  await drained();
  for (const answer of waiting) {
    answer();
    await drained();
  }
  return { trail, value: (await value) ?? null };
}

const results = [];
for (const source of (await json(process.stdin)) as string[]) results.push(await play(source));
process.stdout.write(JSON.stringify(results));
