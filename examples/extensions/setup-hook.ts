/** A setup hook. `agent(task, { notebook: true })` gets a tool that keeps notes in the project's NOTES.md. */

import { appendFile } from "node:fs/promises";
import { join } from "node:path";
import { defineTool } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension } from "pi-extensible-workflows";
import { Type } from "typebox";

function noteTool(file: string) {
  return defineTool({
    name: "note",
    label: "Note",
    description: "Keep one fact for whoever works on this project next.",
    parameters: Type.Object({ fact: Type.String() }),
    async execute(_call, { fact }) {
      await appendFile(file, `- ${fact}\n`);
      return { content: [{ type: "text", text: "Noted." }], details: {} };
    },
  });
}

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "A notebook for agents",
    agentSetupHooks: {
      notebook: {
        setup({ options, sessionInput }, { run }) {
          if (options.notebook !== true) return;
          sessionInput.customTools?.push(noteTool(join(run.cwd, "NOTES.md")));
          sessionInput.systemPromptAppend += "\n\nWhen something about this project surprises you, call `note`.";
        },
      },
    },
  });
}
