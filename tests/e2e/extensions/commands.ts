import { registerWorkflowExtension } from "pi-extensible-workflows";

const text = { type: "string" };

export default function (): void {
  registerWorkflowExtension({
    version: "2.1.0",
    headline: "For the \u001b[31mcommand line",
    functions: {
      mirror: {
        description: "Gives back its input, 100% \u001b]0;title\u0007 as it was.",
        input: {
          type: "object",
          properties: {
            topic: { ...text, description: "What it is \u001b[2Jabout" },
            maxItems: { type: "integer", minimum: 1, default: 3 },
            dryRun: { type: "boolean" },
            tag: { type: "array", items: text },
            name: { ...text, description: "Named like one of the launcher's flags" },
            approve: { type: "boolean" },
            limits: { type: "object", description: "Too deep for a flag" },
          },
          required: ["topic"],
        },
        output: { type: "object" },
        run: (input) => input,
      },
    },
  });
}
