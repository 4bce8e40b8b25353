/** What extensions have to say at a launch or a resume: whether the settings are sound, and what aliases stand for. */

import type { WorkflowExtensionSettings, WorkflowExtensionSettingsValidatorContext } from "pi-extensible-workflows";
import { type Exchange, Failure } from "../exchange.ts";
import { loaded } from "../project/editions.ts";
import type { Registry } from "../registry/registry.ts";
import type { Consult, Done } from "../wire.ts";
import { calling, frozen, modelSpec, surroundings } from "./context.ts";

export async function consult(order: Consult, exchange: Exchange): Promise<Done> {
  const project = await exchange.patiently(loaded(order.project));
  const { registry } = project;
  const place = { cwd: order.project.cwd, projectTrusted: order.project.trusted };
  let settingsPath: string | undefined;
  for (const { source, path, extensionSettings } of order.layers) {
    if (!extensionSettings) continue;
    settingsPath = path;
    await validate(registry, extensionSettings, { ...place, source, settingsPath }, exchange);
  }
  await validate(registry, order.settings, { ...place, source: "effective", settingsPath }, exchange);

  const context = Object.freeze({
    ...surroundings(order.project, project, exchange),
    rootModel: modelSpec(order.model),
  });
  const targets: Record<string, string> = {};
  for (const name of order.aliases) {
    const { member, file } = registry.require("modelAliases", name);
    const blame = (fault: string) => new Failure("CONFIG_ERROR", `The alias ${name}, of ${file}, failed: ${fault}`);
    const target: unknown = await calling(file, exchange, () => member.resolve(context), blame);
    if (typeof target !== "string" || !target.trim()) throw blame("its resolver must return a model or an alias.");
    targets[name] = target.trim();
  }
  return { type: "done", value: targets };
}

export async function validate(
  registry: Registry,
  settings: WorkflowExtensionSettings,
  context: WorkflowExtensionSettingsValidatorContext,
  exchange: Exchange,
): Promise<void> {
  const origin = context.settingsPath ?? (context.role ? `the role ${context.role}` : "this agent");
  for (const { extension, file } of registry.registrations) {
    await calling(
      file,
      exchange,
      () => extension.validateSettings?.(frozen(structuredClone(settings)), Object.freeze(context)),
      (fault) => new Failure("INVALID_SETTINGS", `${file} refuses the extensionSettings of ${origin}: ${fault}`),
    );
  }
}
