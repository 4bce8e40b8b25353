/**
 * Runs an agent's commands outside a sandbox. It replaces Pi's runner, which waits for as long as a background process
 * keeps printing, and then closes that process's pipe.
 */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { access } from "node:fs/promises";
import { constants } from "node:os";
import type { Readable } from "node:stream";
import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { type BashOperations, getShellConfig } from "@earendil-works/pi-coding-agent";

/** How long to wait for the last output of `> >(tee log)`, which the shell does not wait for. */
const LATE_OUTPUT_MS = 100;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Return a runner whose commands end when their shell does. Pi's tool expects the errors "aborted" and "timeout:N". */
export function localShell(shellPath: string | undefined): BashOperations {
  return {
    async exec(command, cwd, { onData, signal, timeout, env }) {
      if (timeout !== undefined && !(timeout > 0)) throw new Error("The timeout must be a positive number of seconds.");
      await access(cwd).catch(() => Promise.reject(new Error(`The working directory does not exist: ${cwd}`)));
      if (signal?.aborted) throw new Error("aborted");

      const { shell, args } = getShellConfig(shellPath);
      const child = spawn(shell, [...args, command], { cwd, env, detached: true, stdio: ["ignore", "pipe", "pipe"] });
      const closed = new Promise((resolve) => child.once("close", resolve));
      const pipes = [child.stdout, child.stderr];
      for (const pipe of pipes) pipe?.on("data", onData); // They are missing if descriptors ran out.

      let killReason: string | undefined;
      const kill = (reason: string) => {
        killReason ??= reason;
        killGroup(child.pid);
      };
      const abort = () => kill("aborted");
      const timer = timeout && setTimeout(kill, Math.min(timeout * 1000, LONGEST_TIMER_MS), `timeout:${timeout}`);
      signal?.addEventListener("abort", abort);
      const [code, killedBy] = await once(child, "exit").finally(() => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", abort);
      });

      // On a busy event loop the timer may fire first, so one more turn reads what the shell left in the pipes.
      await Promise.race([closed, sleep(LATE_OUTPUT_MS).then(() => setImmediate())]);
      for (const pipe of pipes) if (!pipe.off("data", onData).readableEnded) discardTheRest(pipe);
      if (killReason) throw new Error(killReason);
      return { exitCode: code ?? 128 + constants.signals[killedBy as NodeJS.Signals] };
    },
  };
}

function killGroup(leader: number | undefined): void {
  try {
    if (leader) process.kill(-leader, "SIGKILL");
  } catch {
    // The group has already exited.
  }
}

/** Hand a pipe to a `cat` that outlives this host, and ends when the last background process closes the pipe. */
function discardTheRest(pipe: Readable): void {
  if (pipe.destroyed) return;
  const env = { PATH: process.env.PATH }; // It has no process tag, so a process being killed can still print.
  spawn("cat", { cwd: "/", env, detached: true, stdio: [pipe, "ignore", "ignore"] })
    .once("spawn", () => pipe.destroy())
    .once("error", () => pipe.resume())
    .unref();
}
