/** A registered function. Scripts call `await fixUntilGreen({ check: "make test" })`. */

import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Fix a failing check",
    source: import.meta.url,
    functions: {
      fixUntilGreen: {
        description: "Runs a check, and has an agent fix what it reports, until it passes.",
        input: {
          type: "object",
          properties: {
            check: { type: "string", description: "The command that must succeed" },
            rounds: { type: "integer", minimum: 0, default: 3, description: "The most fixes to try" },
          },
          required: ["check"],
          additionalProperties: false,
        },
        output: {
          type: "object",
          properties: { green: { type: "boolean" }, fixes: { type: "integer" } },
          required: ["green", "fixes"],
        },
        async run({ check, rounds = 3 }, { agent, shell }) {
          for (let fixes = 0; ; fixes++) {
            const { exitCode, stdout, stderr } = await shell(check);
            if (exitCode === 0 || fixes === rounds) return { green: exitCode === 0, fixes };
            await agent(`Make \`${check}\` pass. It printed:\n${stdout}${stderr}`);
          }
        },
      },
    },
  });
}
