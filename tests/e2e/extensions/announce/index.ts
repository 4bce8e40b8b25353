/** An extension of several files, with a package and a role of its own. The test supplies the package. */

import { readFileSync } from "node:fs";
import { VERSION } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension } from "pi-extensible-workflows";
// @ts-expect-error: it has no types
import shout from "shout";
import { Type } from "typebox";
import { headline } from "./words.ts";

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline,
    source: import.meta.url,
    dependencies: ["shout"],
    roleDirectories: [new URL("../announce/roles", import.meta.url)],
    functions: {
      announceNews: {
        description: "Has a crier announce the news.",
        input: Type.Object({ news: Type.String(), check: Type.String({ default: "true" }) }, { required: ["news"] }),
        output: { type: "object" },
        async run({ news, check }, { agent, shell }) {
          const said = await agent(shout(news), { role: "crier" });
          if ((await shell(check)).exitCode !== 0) throw new Error("The check failed.");
          const motto = readFileSync(new URL("resources/motto.txt", import.meta.url), "utf8");
          return { said, motto, pi: VERSION };
        },
      },
    },
  });
}
