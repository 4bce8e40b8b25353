/** A function that holds a conversation, with a command between its turns. */

import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function () {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Interviews",
    functions: {
      interview: {
        description: "Asks two questions of one agent.",
        input: { type: "object" },
        output: { type: "array" },
        async run({ first, between, second }, { agent, shell }) {
          const guest = agent.create({ name: "guest" });
          const answer = await guest.send(first);
          await shell(between);
          return [answer, await guest.send(second)];
        },
      },
    },
  });
}
