/** Holds a hook's or a transport's wishes to what the agent was given. Tools may be brought along, and nothing else. */

import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { PreparedAgentSession } from "pi-extensible-workflows";
import { lostWithAgent } from "../conversation/children.ts";
import { Failure } from "../exchange.ts";
import { isWorkflowTool } from "../session/tools.ts";
import { RESULT_TOOL, type Surveyed } from "../wire.ts";
import { anchored, isName, select } from "./selectors.ts";

type Resource = "skills" | "extensions" | "tools";

const SELECTED = { skills: "selectedSkills", extensions: "selectedExtensions", tools: "selectedTools" } as const;
/** Pi would take anything else in its list of allowed tools for a pattern. */
const TOOL_NAME = /^[\w.-]+$/;

export type Selection = Record<Resource, readonly string[]>;

/** Its message follows the name of the hook or the transport that is to blame. */
export class Breach extends Failure {}

export class Ceiling {
  readonly #existing: Selection;
  readonly #excluded: readonly string[];
  readonly #cwd: string;

  constructor(project: { cwd: string; extensions: string[] }, surveyed: Surveyed, excluded: readonly string[]) {
    this.#existing = {
      skills: surveyed.skills.map(({ name }) => name),
      extensions: project.extensions,
      tools: [...surveyed.tools, ...surveyed.optionalTools],
    };
    this.#excluded = excluded;
    this.#cwd = project.cwd;
  }

  /** What `wanted` comes to, with its selectors applied. It throws if that is too much. */
  admit(wanted: PreparedAgentSession, limit: PreparedAgentSession): PreparedAgentSession {
    const moved = (["agentDir", "additionalSkillPaths", "sessionPath", "sessionManager"] as const).find(
      (key) => String(Reflect.get(wanted, key) ?? "") !== String(Reflect.get(limit, key) ?? ""),
    );
    if (moved) throw new Breach("INVALID_METADATA", `set ${moved}, which is the run's to decide.`);
    const projectTrusted = Boolean(limit.resourcePolicy?.projectTrusted);
    if (wanted.resourcePolicy?.projectTrusted !== projectTrusted) {
      throw new Breach("INVALID_METADATA", "changed whether the project is trusted, or removed resourcePolicy.");
    }
    if (wanted.resultTool?.name !== RESULT_TOOL) {
      throw new Breach("INVALID_METADATA", `removed or renamed ${RESULT_TOOL}, which is how an agent answers.`);
    }
    const customTools = this.#customTools(wanted, limit);
    const allowed = this.#resource("tools", wanted, limit);
    const brought = [RESULT_TOOL, ...this.#excluded.filter((name) => wanted.customTools?.some(isCalled(name)))];
    for (const name of wanted.tools) {
      if (!limit.tools.includes(name) && !customTools.some(isCalled(name)) && !brought.includes(name)) {
        throw outside(name);
      }
    }
    // A hook may give back, by name, a tool that an earlier one took away.
    const deselected = wanted.resourcePolicy.selectedTools?.filter((name) => !allowed.includes(name));
    const tools = limit.tools.filter((name) => wanted.tools.includes(name) && !deselected?.includes(name));
    const skills = this.#resource("skills", wanted, limit);
    const extensions = this.#resource("extensions", wanted, limit);
    const resourcePolicy = policyOf(projectTrusted, { skills, extensions, tools });
    const lost = lostWithAgent(limit.tools, tools);
    return { ...wanted, tools, customTools: customTools.filter(({ name }) => !lost.includes(name)), resourcePolicy };
  }

  /** One may stand in for a tool that the agent has, but not for one that it was denied. */
  #customTools(wanted: PreparedAgentSession, limit: PreparedAgentSession): ToolDefinition[] {
    const tools = (wanted.customTools ?? []).filter(({ name }) => !this.#excluded.includes(name));
    for (const { name, execute } of tools) {
      if (!TOOL_NAME.test(name ?? "") || typeof execute !== "function") {
        throw new Breach("INVALID_METADATA", `added the tool "${name}", which needs a plain name and an execute.`);
      }
      const isDenied = this.#existing.tools.includes(name) && !limit.tools.includes(name);
      if (isDenied || isWorkflowTool(name)) throw outside(name);
    }
    return tools;
  }

  #resource(kind: Resource, wanted: PreparedAgentSession, limit: PreparedAgentSession): string[] {
    const held = limit.resourcePolicy?.[SELECTED[kind]] ?? [];
    const listed = wanted.resourcePolicy?.[SELECTED[kind]] ?? held;
    const written = wanted.resourcePolicy?.effective[kind] ?? ["!*", ...held];
    const selectors = kind === "extensions" ? written.map((each) => anchored(each, this.#cwd)) : written;
    const chosen = select([...new Set([...held, ...this.#existing[kind], ...selectors.filter(isName)])], selectors);
    const extra = [...chosen, ...listed].find((name) => !held.includes(name));
    if (extra !== undefined) {
      const advice = 'A selector can only take away, as in "!name".';
      throw new Breach("INVALID_METADATA", `widened the agent's ${kind} with ${extra}. ${advice}`);
    }
    return chosen;
  }
}

export function policyOf(projectTrusted: boolean, { skills, extensions, tools }: Selection) {
  return {
    projectTrusted,
    effective: { skills: ["!*", ...skills], extensions: ["!*", ...extensions], tools: ["!*", ...tools] },
    selectedSkills: [...skills],
    selectedExtensions: [...extensions],
    selectedTools: [...tools],
  };
}

/** Every tool that a session may have. */
export function toolNames(prepared: PreparedAgentSession): string[] {
  return [...new Set([...prepared.tools, ...(prepared.customTools ?? []).map(({ name }) => name), RESULT_TOOL])];
}

/** For what a transport's session has, or asks for. */
export function requireWithin(prepared: PreparedAgentSession, found: Partial<Selection>): void {
  const { selectedSkills = [], selectedExtensions = [] } = prepared.resourcePolicy ?? {};
  const held = { tools: toolNames(prepared), skills: selectedSkills, extensions: selectedExtensions };
  for (const kind of ["tools", "skills", "extensions"] as const) {
    const extra = found[kind]?.find((name) => !held[kind].includes(name));
    const code = kind === "tools" ? "INTERNAL_ERROR" : "INVALID_METADATA";
    if (extra !== undefined) throw new Breach(code, `widened the agent's ${kind} with ${extra}.`);
  }
}

function isCalled(name: string): (tool: ToolDefinition) => boolean {
  return (tool) => tool.name === name;
}

function outside(tool: string): Breach {
  const advice = "Allow it in the call's `tools`, or add a custom tool with a name of its own.";
  return new Breach("UNKNOWN_TOOL", `gave the agent the tool ${tool}, which it may not have. ${advice}`);
}
