/** A preparation hook that gives `agent()` a new option: `{ readOnly: true }`. */

import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Read-only agents",
    source: import.meta.url,
    agentPreparationHooks: {
      readOnly: {
        priority: 20, // after roles
        optionsSchema: { type: "object", properties: { readOnly: { type: "boolean" } } },
        optIn: true,
        prepare(configuration, { options }) {
          if (!options.readOnly) return;
          configuration.tools.push("!*", "read", "grep", "find", "ls");
          configuration.systemPromptAppend += "\n\nYou cannot change files. Describe any change that you would make.";
        },
      },
    },
  });
}
