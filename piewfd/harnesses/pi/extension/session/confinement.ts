/**
 * Pi's tools that change things, behind the daemon's `bwrap` command. Files are written from inside it too, so it is
 * the kernel that judges a path, and no link can be swapped between a check and the write.
 */

import { execFile } from "node:child_process";
import { access, readFile } from "node:fs/promises";
import {
  type BashOperations,
  createEditToolDefinition,
  createLocalBashOperations,
  createWriteToolDefinition,
  defineTool,
  getShellConfig,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import type { Confined, Converse } from "../wire.ts";

/** The sandbox would let a file be written to its own /tmp, and lose it. */
const WRITE = `
  file=$(realpath -m -- "$1") || exit
  case $file in "$2"/*) ;; *) echo "It is outside the workspace, $2." >&2; exit 1 ;; esac
  mkdir -p -- "\${file%/*}" && cat > "$file"`;

export function adviceOn({ workspace, network }: Confined): string {
  return (
    `Commands run in a sandbox${network ? "" : " with no network"}, and can write only in ${workspace}. ` +
    "Each has an empty /tmp of its own, and what it leaves in the background ends with it."
  );
}

export function confinedShell({ command: bwrap }: Confined, shellPath: string | undefined): BashOperations {
  const outside = createLocalBashOperations({ shellPath: "/bin/sh" }); // bash would first run $BASH_ENV
  return {
    exec(command, cwd, options) {
      const { shell, args } = getShellConfig(shellPath);
      const words = [...bwrap, "--chdir", cwd, "--", shell, ...args, command];
      return outside.exec(`exec ${words.map(quoted).join(" ")}`, cwd, options);
    },
  };
}

export function confinedWriters({ cwd, env }: Converse, { command, workspace }: Confined): ToolDefinition[] {
  const [bwrap = "", ...options] = command;
  const writeFile = (path: string, content: string) =>
    new Promise<void>((resolve, reject) => {
      const words = [...options, "--", "/bin/sh", "-c", WRITE, "write", path, workspace];
      const { stdin } = execFile(bwrap, words, { env }, (error, _, stderr) =>
        error ? reject(new Error(`The sandbox did not write ${path}. ${stderr.trim() || error.code}`)) : resolve(),
      );
      stdin?.on("error", () => {}).end(content); // a refusal closes the pipe
    });
  return [
    defineTool(createWriteToolDefinition(cwd, { operations: { writeFile, mkdir: async () => {} } })),
    defineTool(
      createEditToolDefinition(cwd, { operations: { writeFile, readFile: (path) => readFile(path), access } }),
    ),
  ];
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
