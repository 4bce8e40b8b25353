/** Keeps setup hooks and transports within what an agent was given. They may add custom tools, and nothing else. */

import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { PreparedAgentSession } from "pi-extensible-workflows";
import { childToolsRemoved } from "../conversation/children.ts";
import { Failure } from "../exchange.ts";
import { isWorkflowTool } from "../session/tools.ts";
import { RESULT_TOOL, type RegistrySnapshot } from "../wire.ts";
import { anchorSelector, isName, select } from "./selectors.ts";

type Resource = "skills" | "extensions" | "tools";

const SELECTED = { skills: "selectedSkills", extensions: "selectedExtensions", tools: "selectedTools" } as const;
/** Pi would take anything else in its list of allowed tools for a pattern. */
const TOOL_NAME = /^[\w.-]+$/;

type Selection = Record<Resource, readonly string[]>;

/** A hook or transport exceeded the agent's limits. The message continues a sentence that begins with its name. */
export class LimitViolation extends Failure {
  constructor(message: string, code = "INVALID_METADATA") {
    super(code, message);
  }
}

/** Checks changes to an agent's tools, skills and extensions, given all that the project has. */
export class ResourceLimits {
  readonly #existing: Selection;
  readonly #excluded: readonly string[];
  readonly #cwd: string;

  constructor(project: { cwd: string; extensions: string[] }, snapshot: RegistrySnapshot, excluded: readonly string[]) {
    this.#existing = {
      skills: snapshot.skills.map(({ name }) => name),
      extensions: project.extensions,
      tools: [...snapshot.tools, ...snapshot.optionalTools],
    };
    this.#excluded = excluded;
    this.#cwd = project.cwd;
  }

  /** Return `wanted` with its selectors applied. Throw a LimitViolation if it has more than `limit`. */
  apply(wanted: PreparedAgentSession, limit: PreparedAgentSession): PreparedAgentSession {
    const moved = (["agentDir", "additionalSkillPaths", "sessionPath", "sessionManager"] as const).find(
      (key) => String(Reflect.get(wanted, key) ?? "") !== String(Reflect.get(limit, key) ?? ""),
    );
    if (moved) throw new LimitViolation(`set ${moved}, which only the run may set.`);
    const projectTrusted = Boolean(limit.resourcePolicy?.projectTrusted);
    if (wanted.resourcePolicy?.projectTrusted !== projectTrusted) {
      throw new LimitViolation("changed whether the project is trusted, or removed resourcePolicy.");
    }
    if (wanted.resultTool?.name !== RESULT_TOOL) {
      throw new LimitViolation(`removed or renamed ${RESULT_TOOL}, which is how an agent answers.`);
    }
    const customTools = this.#validateCustomTools(wanted, limit);
    const allowed = this.#selectResources("tools", wanted, limit);
    const offered = wanted.customTools?.map(({ name }) => name) ?? [];
    const forbidden = wanted.tools.find((name) => ![...limit.tools, ...offered, RESULT_TOOL].includes(name));
    if (forbidden !== undefined) throw forbiddenTool(forbidden);
    // A hook may give back, by name, a tool that an earlier one took away.
    const deselected = wanted.resourcePolicy.selectedTools?.filter((name) => !allowed.includes(name));
    const tools = limit.tools.filter((name) => wanted.tools.includes(name) && !deselected?.includes(name));
    const skills = this.#selectResources("skills", wanted, limit);
    const extensions = this.#selectResources("extensions", wanted, limit);
    const resourcePolicy = exactPolicy(projectTrusted, { skills, extensions, tools });
    const lost = childToolsRemoved(limit.tools, tools);
    return { ...wanted, tools, customTools: customTools.filter(({ name }) => !lost.includes(name)), resourcePolicy };
  }

  /** Return the custom tools. One may replace a tool that the agent has, but not one that it was denied. */
  #validateCustomTools(wanted: PreparedAgentSession, limit: PreparedAgentSession): ToolDefinition[] {
    const tools = (wanted.customTools ?? []).filter(({ name }) => !this.#excluded.includes(name));
    for (const { name, execute } of tools) {
      if (!TOOL_NAME.test(name ?? "") || typeof execute !== "function") {
        throw new LimitViolation(`added the tool "${name}", which needs a plain name and an execute.`);
      }
      const isDenied = this.#existing.tools.includes(name) && !limit.tools.includes(name);
      if (isDenied || isWorkflowTool(name)) throw forbiddenTool(name);
    }
    return tools;
  }

  #selectResources(kind: Resource, wanted: PreparedAgentSession, limit: PreparedAgentSession): string[] {
    const allowedNames = limit.resourcePolicy?.[SELECTED[kind]] ?? [];
    const listed = wanted.resourcePolicy?.[SELECTED[kind]] ?? allowedNames;
    const written = wanted.resourcePolicy?.effective[kind] ?? ["!*", ...allowedNames];
    const selectors = kind === "extensions" ? written.map((each) => anchorSelector(each, this.#cwd)) : written;
    const chosen = select(
      [...new Set([...allowedNames, ...this.#existing[kind], ...selectors.filter(isName)])],
      selectors,
    );
    const extra = [...chosen, ...listed].find((name) => !allowedNames.includes(name));
    if (extra !== undefined) {
      const advice = 'A selector can only take away, as in "!name".';
      throw new LimitViolation(`widened the agent's ${kind} with ${extra}. ${advice}`);
    }
    return chosen;
  }
}

/** Build a resource policy that selects exactly these names. */
export function exactPolicy(projectTrusted: boolean, { skills, extensions, tools }: Selection) {
  return {
    projectTrusted,
    effective: { skills: ["!*", ...skills], extensions: ["!*", ...extensions], tools: ["!*", ...tools] },
    selectedSkills: [...skills],
    selectedExtensions: [...extensions],
    selectedTools: [...tools],
  };
}

/** List every tool that a session may have. */
export function toolNames(prepared: PreparedAgentSession): string[] {
  return [...new Set([...prepared.tools, ...(prepared.customTools ?? []).map(({ name }) => name), RESULT_TOOL])];
}

/** Throw if a transport's session has or uses a resource that the agent was not given. */
export function requireWithin(prepared: PreparedAgentSession, found: Partial<Selection>): void {
  const { selectedSkills = [], selectedExtensions = [] } = prepared.resourcePolicy ?? {};
  const allowedNames = { tools: toolNames(prepared), skills: selectedSkills, extensions: selectedExtensions };
  for (const kind of ["tools", "skills", "extensions"] as const) {
    const extra = found[kind]?.find((name) => !allowedNames[kind].includes(name));
    const code = kind === "tools" ? "INTERNAL_ERROR" : "INVALID_METADATA";
    if (extra !== undefined) throw new LimitViolation(`widened the agent's ${kind} with ${extra}.`, code);
  }
}

function forbiddenTool(tool: string): LimitViolation {
  const advice = "Allow it in the call's `tools`, or add a custom tool with a name of its own.";
  return new LimitViolation(`gave the agent the tool ${tool}, which it may not have. ${advice}`, "UNKNOWN_TOOL");
}
