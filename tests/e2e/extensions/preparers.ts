/** Preparation hooks that take note of what they see, and misbehave on request. */

import { appendFileSync } from "node:fs";
import { registerWorkflowExtension, WorkflowError } from "pi-extensible-workflows";

const signing = (word: string, priority?: number) => ({
  priority,
  prepare(configuration: { systemPromptAppend: string }) {
    configuration.systemPromptAppend += `<${word}>`;
  },
});

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Preparers",
    agentPreparationHooks: {
      zebra: signing("zebra"),
      yak: signing("yak"),
      late: signing("late", 11),
      witness: {
        priority: -1,
        prepare(configuration, context) {
          const { knownModels, availableModels, signal, ...plain } = context;
          const isFrozen = [context, context.options, context.capabilities.tools].every(Object.isFrozen);
          const seen = { configuration, ...plain, isFrozen, models: [...availableModels], known: knownModels.size };
          appendFileSync(`${context.projectCwd}/../seen.jsonl`, `${JSON.stringify(seen)}\n`);
        },
      },
      obliging: {
        optionsSchema: { type: "object", properties: { set: { type: "object" }, retry: {}, fail: {} } },
        async prepare(configuration, { options }) {
          Object.assign(configuration, options.set);
          if (options.fail === "plainly") throw new Error("out of ideas");
          if (options.fail === "with a code") throw new WorkflowError("CONFIG_ERROR", "no licence");
          if (options.fail === "later") await new Promise(() => setTimeout(() => JSON.parse("{")));
        },
      },
    },
  });
}
