/** Dynamic model aliases. Scripts write `{ model: "thorough" }`, and run on any machine. */

import { registerWorkflowExtension } from "pi-extensible-workflows";

const FAVOURITES = ["anthropic/claude-opus-4-5", "openai/gpt-5"];

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "The best model at hand",
    modelAliases: {
      thorough: {
        resolve({ availableModels, rootModel }) {
          const favourite = FAVOURITES.find((model) => availableModels.has(model));
          return `${favourite ?? `${rootModel.provider}/${rootModel.model}`}:high`;
        },
      },
      hasty: { resolve: () => "thorough:low" },
    },
  });
}
