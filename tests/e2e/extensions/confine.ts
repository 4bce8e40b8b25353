/** A setup hook that takes from an agent what its option `confine` names. */

import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function () {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Confinement",
    agentSetupHooks: {
      confine: {
        setup({ options: { confine }, sessionInput }) {
          if (!confine || !sessionInput.resourcePolicy) return;
          const { effective } = sessionInput.resourcePolicy;
          sessionInput.tools = sessionInput.tools.filter((name) => !confine.tools?.includes(name));
          effective.skills = [...effective.skills, ...(confine.skills ?? [])];
          effective.extensions = [...effective.extensions, ...(confine.extensions ?? [])];
        },
      },
    },
  });
}
