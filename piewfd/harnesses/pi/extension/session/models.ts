/** Finds a project's models, including those of the providers that its extensions register. */

import { type Api, clampThinkingLevel, type Model } from "@earendil-works/pi-ai";
import { type AgentSession, ModelRuntime, resolveModelScopeWithDiagnostics } from "@earendil-works/pi-coding-agent";
import { Failure } from "../exchange.ts";
import { recordProviderRegistrations } from "../pi-internals.ts";

/**
 * Return a function that supplies each session's runtime. It reuses `shared`, which halves an agent's start-up cost,
 * unless extensions have registered providers: a provider may hold on to the session that registered it.
 */
export function sessionRuntimes(shared: ModelRuntime): () => Promise<ModelRuntime> {
  const registrations = recordProviderRegistrations(shared);
  return async () => {
    if (registrations.length === 0) return shared;
    const own = await ModelRuntime.create({ refreshOnCreate: false });
    for (const register of registrations) register(own);
    await own.refresh({ allowNetwork: false });
    return own;
  };
}

export function nameOf(model: Model<Api>): string {
  return `${model.provider}/${model.id}`;
}

/** Return a model that has credentials, or throw. A session that got no model would silently use the default. */
export async function requireModel(runtime: ModelRuntime, name: string): Promise<Model<Api>> {
  const [provider = "", ...id] = name.split("/");
  const model = runtime.getModel(provider, id.join("/"));
  if (!model) throw new Failure("UNKNOWN_MODEL", `Pi has no model ${name}. \`pi --list-models\` shows those it has.`);
  if (!runtime.hasConfiguredAuth(provider) && !(await runtime.checkAuth(provider))) {
    throw new Failure("UNKNOWN_MODEL", `Pi has no credentials for ${name}. Use \`/login\` in Pi, or set an API key.`);
  }
  return model;
}

/** Return the model that Pi would start with. An unavailable saved default is a problem, and gets no substitute. */
export async function defaultModel(
  session: AgentSession,
  available: readonly Model<Api>[],
): Promise<{ choice?: string; problem?: string }> {
  const settings = session.settingsManager;
  const [provider, id] = [settings.getDefaultProvider(), settings.getDefaultModel()];
  const saved = provider && id ? `${provider}/${id}` : undefined;
  const patterns = settings.getEnabledModels() ?? [];
  const { scopedModels } = await resolveModelScopeWithDiagnostics(patterns, session.modelRuntime);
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
