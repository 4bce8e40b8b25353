/** Runs the extension code that configures agents: preparation hooks, settings validators and model alias resolvers. */

import { isDeepStrictEqual } from "node:util";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import type {
  AgentPreparation,
  AgentPreparationContext,
  WorkflowExtensionSettings,
  WorkflowExtensionSettingsValidatorContext,
} from "pi-extensible-workflows";
import { type Exchange, Failure, messageOf } from "./exchange.ts";
import { errorLocation, runInErrorScope } from "./extension-errors.ts";
import { bundledRegistry } from "./project/bundled.ts";
import { cachedProject, type LoadedProject } from "./project/project.ts";
import { type Registry, validatePreparation, withRegistry } from "./project/registry.ts";
import { runExtensionCode } from "./running-code.ts";
import { nameOf } from "./session/models.ts";
import { deepFreeze, modelSpec, splitThinkingLevel } from "./util.ts";
import type { Done, Layer, Prepare, Project, ResolveSettings } from "./wire.ts";

/** Matches one of our error codes, on an error of any class. Node's own codes all begin with E. */
const CODE = /^(?!E)[A-Z]+(_[A-Z]+)*$/;

/** Pass an agent's configuration through the preparation hooks, and return the result for the daemon to resolve. */
export async function prepare(request: Prepare, exchange: Exchange): Promise<Done> {
  const project = await exchange.waitFor(cachedProject(request.project));
  const registry = request.custom ? project.registry : await bundledRegistry();
  const context = createContext(request, project, exchange);
  let configuration: AgentPreparation = structuredClone(request.configuration);
  for (const name of request.hooks) {
    const { member, file } = registry.require("agentPreparationHooks", name);
    const work = async () => {
      await withRegistry(registry, [], () => member.prepare(configuration, context));
      validatePreparation(configuration);
      return JSON.parse(JSON.stringify(configuration));
    };
    configuration = await callExtension(file, exchange, work, (reason, error) => {
      const { code } = Object(error);
      const prefix = file.startsWith("builtin:") ? "" : `The preparation hook ${name}, of ${file}, failed: `;
      return new Failure(typeof code === "string" && CODE.test(code) ? code : "AGENT_FAILED", prefix + reason);
    });
  }
  if (!isDeepStrictEqual(configuration.settings, context.defaults.settings)) {
    const { role } = context.options;
    const source = typeof role === "string" ? ({ source: "role", role } as const) : ({ source: "effective" } as const);
    const place = { cwd: context.cwd, projectTrusted: context.projectTrusted };
    await validateSettings(registry, configuration.settings, { ...place, ...source }, exchange);
  }
  return { type: "done", value: configuration };
}

function createContext(request: Prepare, project: LoadedProject, exchange: Exchange): AgentPreparationContext {
  const selectorsOf = (source: Layer["source"]) => {
    const { tools = [], skills = [], extensions = [] } = request.layers.find((each) => each.source === source) ?? {};
    return { tools, skills, extensions };
  };
  return Object.freeze({
    ...baseContext(request.project, project, exchange),
    ...deepFreeze({
      options: request.options,
      cwd: request.cwd,
      projectCwd: request.project.cwd,
      agentDir: getAgentDir(),
      defaults: {
        model: modelSpec(...splitThinkingLevel(request.model ?? "")),
        modelAliases: { ...request.dynamicAliases, ...request.aliases },
        dynamicModelAliasNames: Object.keys(request.dynamicAliases),
        selectorSources: { global: selectorsOf("global"), project: selectorsOf("project") },
        settings: request.configuration.settings,
      },
      capabilities: request.capabilities,
      mode: request.mode,
    }),
  });
}

/** Validate the extension settings at a launch or a resume, and return the target of each dynamic model alias. */
export async function resolveLaunchSettings(request: ResolveSettings, exchange: Exchange): Promise<Done> {
  const project = await exchange.waitFor(cachedProject(request.project));
  const { registry } = project;
  const place = { cwd: request.project.cwd, projectTrusted: request.project.trusted };
  let settingsPath: string | undefined;
  for (const { source, path, extensionSettings } of request.layers) {
    if (!extensionSettings) continue;
    settingsPath = path;
    await validateSettings(registry, extensionSettings, { ...place, source, settingsPath }, exchange);
  }
  await validateSettings(registry, request.settings, { ...place, source: "effective", settingsPath }, exchange);

  const context = Object.freeze({
    ...baseContext(request.project, project, exchange),
    rootModel: Object.freeze(modelSpec(...splitThinkingLevel(request.model ?? ""))),
  });
  const targets: Record<string, string> = {};
  for (const name of request.aliases) {
    const { member, file } = registry.require("modelAliases", name);
    const aliasFailure = (reason: string) =>
      new Failure("CONFIG_ERROR", `The alias ${name}, of ${file}, failed: ${reason}`);
    const target: unknown = await callExtension(file, exchange, () => member.resolve(context), aliasFailure);
    if (typeof target !== "string" || !target.trim())
      throw aliasFailure("its resolver must return a model or an alias.");
    targets[name] = target.trim();
  }
  return { type: "done", value: targets };
}

/** Call every extension's `validateSettings`, and throw INVALID_SETTINGS if one of them throws. */
async function validateSettings(
  registry: Registry,
  settings: WorkflowExtensionSettings,
  context: WorkflowExtensionSettingsValidatorContext,
  exchange: Exchange,
): Promise<void> {
  const origin = context.settingsPath ?? (context.role ? `the role ${context.role}` : "this agent");
  for (const { extension, file } of registry.registrations) {
    const validate = () => extension.validateSettings?.(deepFreeze(structuredClone(settings)), Object.freeze(context));
    const refusal = `${file} refuses the extensionSettings of ${origin}`;
    await callExtension(file, exchange, validate, (reason) => new Failure("INVALID_SETTINGS", `${refusal}: ${reason}`));
  }
}

/** Return the fields that alias resolvers and preparation hooks both get. */
function baseContext(project: Project, { runtime, snapshot }: LoadedProject, exchange: Exchange) {
  return {
    cwd: project.cwd,
    projectTrusted: project.trusted,
    knownModels: new Set(runtime.getModels().map(nameOf)),
    availableModels: new Set(snapshot.models),
    signal: exchange.signal,
  };
}

/** Run an extension's code. An error from it, or from one of its callbacks, is thrown as `toFailure` describes it. */
async function callExtension<T>(
  file: string,
  exchange: Exchange,
  work: () => T | Promise<T>,
  toFailure: (message: string, error?: unknown) => Failure,
): Promise<T> {
  const escaped = Promise.withResolvers<never>();
  try {
    const working = runInErrorScope([file], escaped.reject, async () => runExtensionCode({ extension: file }, work));
    return await exchange.waitFor(Promise.race([working, escaped.promise]));
  } catch (error) {
    throw exchange.failure ?? toFailure(messageOf(error) + errorLocation(file, error), error);
  }
}
