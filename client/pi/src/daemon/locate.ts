/** Finds the daemon's socket, and starts the daemon through `piewfctl` when none is running. */

import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFile, stat } from "node:fs/promises";
import { createConnection, type Socket } from "node:net";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { daemonUnavailable, messageOf } from "./errors.ts";

/** Returns the folder in which the daemon stores runs. */
export function storeHome(): string {
  return resolve((process.env.PIEWF_HOME || "~/.pi/workflows").replace(/^~(?=\/|$)/, homedir));
}

/** Connects to the daemon, or returns `undefined` if none is running. */
export async function connectIfRunning(): Promise<Socket | undefined> {
  try {
    const { pid, socket } = JSON.parse(await readFile(join(storeHome(), "daemon.lock"), "utf8"));
    process.kill(pid, 0); // Under systemd the socket outlives the daemon, and connecting would start one.
    return await connect(socket);
  } catch {
    return undefined;
  }
}

/** Starts the daemon and connects to it. Throws `DAEMON_UNAVAILABLE` with advice if that fails. */
export async function startDaemon(signal: AbortSignal): Promise<Socket> {
  const [program = "", ...rest] = await piewfctlCommand();
  try {
    // Run it outside the project, because `python -m` imports from the current folder.
    const options = { signal, cwd: "/", env: { ...process.env, PIEWF_HOME: storeHome() } };
    const { stdout } = await promisify(execFile)(program, [...rest, "daemon", "status", "--json"], options);
    return await connect(JSON.parse(stdout).socket);
  } catch (error) {
    const { code, syscall, stderr } = error as NodeJS.ErrnoException & { stderr?: string };
    if (code === "ENOENT" && syscall?.startsWith("spawn")) {
      throw daemonUnavailable(
        `The workflow daemon is not running, and there is no ${program} to start it with. ` +
          "Install piewfd, run `piewfctl pi install`, and try again.",
      );
    }
    const cause = stderr?.trim().split("\n").at(-1)?.replace("DAEMON_UNAVAILABLE: ", "") || messageOf(error);
    throw daemonUnavailable(
      `${cause}\nRun \`piewfctl daemon start\` in a terminal, fix what it reports, and try again.`,
    );
  }
}

/** Returns the `piewfctl` command that installed this package, which may not be on Pi's PATH. */
async function piewfctlCommand(): Promise<string[]> {
  try {
    return [...JSON.parse(await readFile(join(getAgentDir(), "piewf", "install.json"), "utf8")).command];
  } catch {
    return ["piewfctl"];
  }
}

async function connect(path: string): Promise<Socket> {
  // Requests carry this process's environment, which must not reach another user.
  if ((await stat(path)).uid !== process.getuid?.()) throw new Error(`${path} is another user's socket.`);
  const socket = createConnection(path);
  await once(socket, "connect");
  return socket;
}
