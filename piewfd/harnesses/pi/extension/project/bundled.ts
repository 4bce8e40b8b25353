/**
 * The two extensions that come with piewfd: roles, and the function `reviewLoop`.
 *
 * Each uses only the public API, and is left out if a user's extension registers the same name.
 */

import { getAgentDir } from "@earendil-works/pi-coding-agent";
import type { WorkflowExtension, WorkflowFunction } from "pi-extensible-workflows";
import { rolesExtension } from "../roles/hook.ts";
import { bundledLibrary, type RoleLibrary, readLibrary } from "../roles/library.ts";
import type { Project, Registered } from "../wire.ts";
import { Registry } from "./registry.ts";

export const ROLES = "builtin:roles";
const REVIEW_LOOP = "builtin:review-loop";

/** Register the bundled extensions. Return the project's roles, unless a user's hook has replaced ours. */
export async function registerBundled(registry: Registry, { cwd, trusted }: Project): Promise<RoleLibrary | undefined> {
  if (!registry.find("functions", "reviewLoop")) registry.add(reviewLoop, REVIEW_LOOP);
  if (registry.find("agentPreparationHooks", "roles")) return undefined;
  const packaged = registry.registrations.flatMap(({ extension, file }) =>
    (extension.roleDirectories ?? []).map((folder) => ({ folder, owner: file })),
  );
  const library = await readLibrary({ packaged, agentDir: getAgentDir(), project: trusted ? cwd : undefined });
  registry.add(rolesExtension(library), ROLES);
  return library;
}

/** List the roles for a snapshot, with those that each bundled function needs. */
export function describeRoles(registry: Registry, library?: RoleLibrary): Pick<Registered, "roles" | "requiredRoles"> {
  const roles = [...(library?.roles.values() ?? [])]
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map(({ name, file, description, extension, model, bundled, warnings, tools, skills, extensions }) => ({
      entry: { name, file, description, extension, model },
      ...{ bundled, warnings, tools: tools?.slice(), skills: skills?.slice(), extensions: extensions?.slice() },
    }));
  const isBundled = registry.find("functions", "reviewLoop")?.file === REVIEW_LOOP;
  return { roles, requiredRoles: isBundled ? { reviewLoop: REVIEW_LOOP_ROLES } : {} };
}

/** Return a registry with only the default roles, for a project to which the user has added nothing. */
export async function bundledRegistry(): Promise<Registry> {
  const registry = new Registry();
  registry.add(rolesExtension(await bundledLibrary()), ROLES);
  return registry;
}

type Review = { pass: boolean; findings: string[] };

const DEFAULT_ROUNDS = 5;

/** The roles that `reviewLoop` uses. A launch checks them before any agent is paid for. */
const REVIEW_LOOP_ROLES = ["developer", "reviewer"];

const REVIEW_SCHEMA = {
  type: "object",
  properties: { pass: { type: "boolean" }, findings: { type: "array", items: { type: "string" } } },
  required: ["pass", "findings"],
  additionalProperties: false,
};

/** Have a developer and a reviewer take turns, until the review passes or the iterations run out. */
const runReviewLoop: WorkflowFunction["run"] = async ({ task, maxIterations = DEFAULT_ROUNDS }, { agent }) => {
  let findings: string[] = [];
  for (let iterations = 1; ; iterations++) {
    const earlier = findings.length > 0 ? [`The last review found:\n- ${findings.join("\n- ")}`] : [];
    const devResult = await agent([task, ...earlier].join("\n\n"), { role: "developer", label: "developer" });
    const request = [
      "Review the work that was done for the task below. Pass it only if nothing must change.",
      `The task:\n${task}`,
      ...earlier,
      `The developer reports:\n${devResult}`,
    ];
    const review: Review = await agent(request.join("\n\n"), {
      role: "reviewer",
      label: "reviewer",
      outputSchema: REVIEW_SCHEMA,
    });
    if (review.pass || iterations >= maxIterations) return { pass: review.pass, iterations, devResult, review };
    findings = review.findings;
  }
};

const reviewLoop: WorkflowExtension = {
  version: "1.0.0",
  headline: "Develop and review",
  functions: {
    reviewLoop: {
      description: "Has a developer agent do a task and a reviewer agent judge it, until the review passes.",
      input: {
        type: "object",
        properties: {
          task: { type: "string", minLength: 1, description: "What is to be done" },
          maxIterations: {
            type: "integer",
            minimum: 1,
            default: DEFAULT_ROUNDS,
            description: "The most rounds to try",
          },
        },
        required: ["task"],
        additionalProperties: false,
      },
      output: {
        type: "object",
        properties: {
          pass: { type: "boolean" },
          iterations: { type: "integer" },
          devResult: { type: "string" },
          review: REVIEW_SCHEMA,
        },
        required: ["pass", "iterations", "devResult", "review"],
      },
      run: runReviewLoop,
    },
  },
};
