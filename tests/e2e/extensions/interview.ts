/** A function that holds a conversation, with a command between its turns. A file can change its mind. */

import { existsSync, readFileSync } from "node:fs";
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
        async run({ first, between, second, fork }, { agent, shell, run }) {
          const guest = agent.create({ name: "guest" });
          const answer = await guest.send(first);
          await shell(between);
          const file = `${run.cwd}/instead`;
          const next = fork ? guest.fork({ name: "twin" }) : guest;
          return [answer, await next.send(existsSync(file) ? readFileSync(file, "utf8") : second)];
        },
      },
    },
  });
}
