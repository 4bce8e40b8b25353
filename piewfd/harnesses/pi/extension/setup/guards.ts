/** A hook may guard an agent by what it adds. Its children, whose options a model writes, must not get round that. */

import type { PreparedAgentSession } from "pi-extensible-workflows";
import type { Guards } from "../wire.ts";
import { policyOf } from "./ceiling.ts";
import { sealed } from "./prepared.ts";

/** Whether the hook that made `is` of `was` may have guarded the agent. */
export function hasGuarded(was: PreparedAgentSession, is: PreparedAgentSession, given: PreparedAgentSession): boolean {
  return (
    is.cwd !== was.cwd ||
    (is.extensionFactories ?? []).some((each) => !was.extensionFactories?.includes(each)) ||
    standIns(is, given).some((each) => !was.customTools?.includes(each))
  );
}

/** The custom tools that have taken the place of one that the agent was given. */
export function standIns({ customTools = [] }: PreparedAgentSession, given: PreparedAgentSession) {
  return customTools.filter((tool) => given.tools.includes(tool.name) && !given.customTools?.includes(tool));
}

export function withOptions(prepared: PreparedAgentSession, options: PreparedAgentSession["options"]) {
  return sealed({ ...prepared, options });
}

/** With all the extensions that the child was given, and without the originals of its ancestors' stand-ins. */
export function heldTo(guards: Guards, prepared: PreparedAgentSession, given: PreparedAgentSession) {
  const replaced = standIns(prepared, given).map(({ name }) => name);
  const isAllowed = (name: string) => !guards.standIns.includes(name) || replaced.includes(name);
  const tools = prepared.tools.filter(isAllowed);
  const customTools = prepared.customTools?.filter(({ name }) => isAllowed(name));
  const { projectTrusted = false, selectedSkills: skills = [] } = prepared.resourcePolicy ?? {};
  const extensions = given.resourcePolicy?.selectedExtensions ?? [];
  const resourcePolicy = policyOf(projectTrusted, { skills, extensions, tools });
  return sealed({ ...prepared, tools, customTools, resourcePolicy });
}
