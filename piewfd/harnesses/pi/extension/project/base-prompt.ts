/** The `SYSTEM.md` that replaces Pi's system prompt for agents alone. */

import { homedir } from "node:os";
import { join } from "node:path";
import { CONFIG_DIR_NAME, getAgentDir } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../exchange.ts";
import { isAbsent, textOf } from "../text.ts";
import type { Problem, Project } from "../wire.ts";

/** The nearest one decides, even if it cannot be read. */
export async function readBasePrompt({ cwd, trusted }: Project): Promise<{ text?: string; problem?: Problem }> {
  const homes = [...(trusted ? [join(cwd, CONFIG_DIR_NAME)] : []), join(homedir(), CONFIG_DIR_NAME), getAgentDir()];
  for (const file of homes.map((home) => join(home, "pi-extensible-workflows", "SYSTEM.md"))) {
    try {
      return { text: await textOf(file) };
    } catch (error) {
      if (isAbsent(error)) continue;
      return { problem: { kind: "prompt", message: `The system prompt ${file} cannot be used: ${messageOf(error)}.` } };
    }
  }
  return {};
}
