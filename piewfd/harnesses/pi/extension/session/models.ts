/**
 * The models of one project, its extensions' providers included.
 *
 * Sessions share one runtime, which halves the cost of an agent, unless an extension registers with it. A provider may
 * hold on to the session that registered it, so then each session gets its own, with the project's providers in it.
 */

import { type Api, clampThinkingLevel, type Model } from "@earendil-works/pi-ai";
import { type AgentSession, ModelRuntime, resolveModelScopeWithDiagnostics } from "@earendil-works/pi-coding-agent";
import { Failure } from "../exchange.ts";
import { recordProviderRegistrations } from "../pi-internals.ts";

export class Models {
  readonly runtime: ModelRuntime;
  readonly #registrations: ((runtime: ModelRuntime) => void)[];

  /** Takes note of all that is registered with `runtime` from now on. */
  constructor(runtime: ModelRuntime) {
    this.runtime = runtime;
    this.#registrations = recordProviderRegistrations(runtime);
  }

  async forSession(): Promise<ModelRuntime> {
    if (this.#registrations.length === 0) return this.runtime;
    const own = await ModelRuntime.create({ refreshOnCreate: false });
    for (const register of this.#registrations) register(own);
    await own.refresh({ allowNetwork: false });
    return own;
  }
}

export function nameOf(model: Model<Api>): string {
  return `${model.provider}/${model.id}`;
}

/** A session that is given no model takes the default in silence, so a missing one must stop here. */
export async function requireModel(runtime: ModelRuntime, name: string): Promise<Model<Api>> {
  const [provider = "", ...id] = name.split("/");
  const model = runtime.getModel(provider, id.join("/"));
  if (!model) throw new Failure("UNKNOWN_MODEL", `Pi has no model ${name}. \`pi --list-models\` shows those it has.`);
  if (!runtime.hasConfiguredAuth(provider) && !(await runtime.checkAuth(provider))) {
    throw new Failure("UNKNOWN_MODEL", `Pi has no credentials for ${name}. Use \`/login\` in Pi, or set an API key.`);
  }
  return model;
}

/**
 * What Pi would start with, given a session that was left to choose. Where Pi would put another model in the place of
 * a default that is out of reach, the answer is a problem instead.
 */
export async function defaultModel(
  session: AgentSession,
  available: readonly Model<Api>[],
): Promise<{ choice?: string; problem?: string }> {
  const settings = session.settingsManager;
  const [provider, id] = [settings.getDefaultProvider(), settings.getDefaultModel()];
  const saved = provider && id ? `${provider}/${id}` : undefined;
  const { scopedModels } = await resolveModelScopeWithDiagnostics(
    settings.getEnabledModels() ?? [],
    session.modelRuntime,
  );
  const scoped = scopedModels.find(({ model }) => nameOf(model) === saved) ?? scopedModels[0];
  const name = scoped ? nameOf(scoped.model) : (saved ?? (session.model && nameOf(session.model)));
  const model = available.find((candidate) => nameOf(candidate) === name);
  if (!model) return saved ? { problem: `Pi's default model, ${saved}, is unknown or has no credentials.` } : {};
  const thinking =
    scoped?.thinkingLevel ??
    settings.getModelThinkingLevel(model.provider, model.id) ??
    settings.getDefaultThinkingLevel() ??
    "medium";
  return { choice: `${name}:${clampThinkingLevel(model, thinking)}` };
}
