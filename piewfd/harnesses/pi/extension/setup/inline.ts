/** Pi passes over a tool that an inline extension registers beyond the agent's list. This tells of each. */

import type { ExtensionFactory, InlineExtension } from "@earendil-works/pi-coding-agent";
import type { PreparedAgentSession } from "pi-extensible-workflows";
import { toolNames } from "./ceiling.ts";
import type { Setup } from "./hooks.ts";

export function watchedFactories(
  prepared: PreparedAgentSession,
  { authors }: Setup,
  excluded: readonly string[],
  warn: (message: string) => void,
): InlineExtension[] {
  const expected = [...toolNames(prepared), ...excluded];
  return (prepared.extensionFactories ?? []).map((extension) => {
    const subject = `An inline extension from the ${authors.get(extension) ?? "transport"}`;
    const advice = "A hook gives a new tool through `sessionInput.customTools`.";
    const factory: ExtensionFactory = (pi) => {
      const register = pi.registerTool.bind(pi);
      pi.registerTool = (tool) => {
        if (!expected.includes(tool.name))
          warn(`${subject} registers ${tool.name}, which the agent does not get. ${advice}`);
        register(tool);
      };
      return typeof extension === "function" ? extension(pi) : extension.factory(pi);
    };
    return typeof extension === "function" ? factory : { ...extension, factory };
  });
}
