/** Blocks its host in each way that an extension can, until the file `free` exists in the project. */

import { execSync } from "node:child_process";
import { appendFileSync, existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension } from "pi-extensible-workflows";

const ways = {
  spin() {
    while (!existsSync("free"));
  },
  exec: () => execSync("until [ -e free ]; do sleep 0.05; done"),
  wait() {
    while (!existsSync("free")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
  },
};

function block(way: keyof typeof ways): void {
  appendFileSync("blocked", `${process.pid}\n`);
  ways[way]();
}

export default function (pi: ExtensionAPI) {
  const run = () => {
    block("wait");
    return "done";
  };
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Blocks",
    functions: { stall: { description: "Blocks.", input: { type: "object" }, output: { type: "string" }, run } },
    agentSetupHooks: { slow: { setup: ({ options }) => void (options.label === "hooked" && block("wait")) } },
  });
  const tool = (name: string, work: () => Promise<void>) => {
    const execute = () => work().then(() => ({ content: [{ type: "text" as const, text: name }], details: {} }));
    pi.registerTool(Object.freeze({ name, label: name, description: name, parameters: { type: "object" }, execute }));
  };
  // Other work runs between the start of the call and the block.
  for (const way of ["spin", "exec", "wait"] as const) tool(way, () => sleep(20).then(() => block(way)));
  tool("linger", async () => {
    appendFileSync("lingering", "yes\n");
    while (!existsSync("free")) await sleep(20);
  });
  pi.on("before_agent_start", (event) => {
    if (event.messageType === "user" && event.prompt === "Block at once.") block("wait");
  });
}
