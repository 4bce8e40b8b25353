import { execSync } from "node:child_process";
import { existsSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension, WorkflowError, type WorkflowFunction } from "pi-extensible-workflows";

const EDITION = "first";

export default function (pi: ExtensionAPI): void {
  const bodies: Record<string, WorkflowFunction["run"]> = {
    edition: () => EDITION,
    execute: async ({ command }) => (await pi.exec("sh", ["-c", command])).stdout,
    /** Each step is an agent's task, or a command if it starts with `$`. */
    async steps({ steps }, { agent, shell }) {
      const results = [];
      for (const step of steps) results.push(step[0] === "$" ? (await shell(step.slice(1))).stdout : await agent(step));
      return results;
    },
    async race({ tasks, next }, { agent }) {
      const winner = await Promise.race(tasks.map((task: string) => agent(task)));
      return [winner, await agent(next)];
    },
    async everything(input, context) {
      context.phase("inside");
      context.log("at work");
      return {
        frozen: Object.isFrozen(input.nested),
        run: { ...context.run, signal: context.run.signal.aborted },
        settings: context.settings,
        both: await context.parallel("both", { a: () => context.agent("a"), b: () => context.invoke("edition", {}) }),
        piped: await context.pipeline("line", { x: "x" }, { say: (x) => context.agent(context.prompt("{x}!", { x })) }),
        branch: await context.withWorktree(
          "inner",
          async () => (await context.shell("git branch --show-current")).stdout,
        ),
        approved: await context.checkpoint({ name: "ship", prompt: "Ship?", context: null }),
      };
    },
    async fickle({ flag, gate }, { agent, shell }) {
      const result = await agent(existsSync(flag) ? "second course" : "first course");
      await shell(gate);
      return result;
    },
    async detour({ flag, gate }, { agent, shell }) {
      if (!existsSync(flag)) await shell(gate);
      await agent("one");
      return agent("two");
    },
    async report(_, { agent, run }) {
      const result = await agent(`Report on ${run.runId}`);
      if (!existsSync("ready")) throw new Error("not ready");
      return result;
    },
    /** Each call fails as soon as it is looked at. */
    async fanOut({ calls }, { agent }) {
      await Promise.allSettled(Array.from({ length: calls }, () => agent("x", { retries: -1 })));
      return null;
    },
    block: ({ command }) => execSync(command, { encoding: "utf8" }),
    die: () => process.exit(7),
    async abandon({ command, after }, { shell }) {
      void shell(command);
      await shell(after);
      throw new Error("gave up");
    },
    refuse() {
      throw new WorkflowError("CONFIG_ERROR", "No ticket system is set up.");
    },
    forever: (_, { invoke }) => invoke("forever", {}),
    call: ({ name }, { invoke }) => invoke(name, {}),
    late: () => registerWorkflowExtension({ version: "1.0.0", headline: "Late", validateSettings() {} }),
  };
  const anything = { type: ["object", "array", "string", "null"] };
  const functions = Object.entries(bodies).map(([name, run]) => [
    name,
    { description: name, input: { type: "object" }, output: anything, run },
  ]);
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "For tests",
    functions: {
      ...Object.fromEntries(functions),
      liar: { description: "liar", input: { type: "object" }, output: { type: "integer" }, run: () => "one" },
    },
  });
}
