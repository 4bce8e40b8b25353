/** Passes one agent's configuration through the preparation hooks. The daemon resolves what they leave. */

import { isDeepStrictEqual } from "node:util";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import type { AgentPreparation, AgentPreparationContext } from "pi-extensible-workflows";
import { onlyBundled } from "../bundled/index.ts";
import { type Exchange, Failure } from "../exchange.ts";
import { loaded } from "../project/editions.ts";
import type { LoadedProject } from "../project/project.ts";
import { registeringIn } from "../registry/registrar.ts";
import { requirePreparation } from "../registry/shapes.ts";
import type { Done, Layer, Prepare } from "../wire.ts";
import { validate } from "./consult.ts";
import { calling, frozen, modelSpec, surroundings } from "./context.ts";

/** One of ours, whatever class it came in. Node's own all begin with E. */
const CODE = /^(?!E)[A-Z]+(_[A-Z]+)*$/;

export async function prepare(order: Prepare, exchange: Exchange): Promise<Done> {
  const project = await exchange.patiently(loaded(order.project));
  const registry = order.custom ? project.registry : await onlyBundled();
  const context = contextOf(order, project, exchange);
  let configuration: AgentPreparation = structuredClone(order.configuration);
  for (const name of order.hooks) {
    const { member, file } = registry.require("agentPreparationHooks", name);
    const work = async () => {
      await registeringIn(registry, [], () => member.prepare(configuration, context));
      requirePreparation(configuration);
      return JSON.parse(JSON.stringify(configuration));
    };
    configuration = await calling(file, exchange, work, (fault, error) => {
      const { code } = Object(error);
      const message = file.startsWith("builtin:")
        ? fault
        : `The preparation hook ${name}, of ${file}, failed: ${fault}`;
      return new Failure(typeof code === "string" && CODE.test(code) ? code : "AGENT_FAILED", message);
    });
  }
  if (!isDeepStrictEqual(configuration.settings, context.defaults.settings)) {
    const { role } = context.options;
    const source = typeof role === "string" ? ({ source: "role", role } as const) : ({ source: "effective" } as const);
    const place = { cwd: context.cwd, projectTrusted: context.projectTrusted };
    await validate(registry, configuration.settings, { ...place, ...source }, exchange);
  }
  return { type: "done", value: configuration };
}

function contextOf(order: Prepare, project: LoadedProject, exchange: Exchange): AgentPreparationContext {
  const selectorsOf = (source: Layer["source"]) => {
    const { tools = [], skills = [], extensions = [] } = order.layers.find((each) => each.source === source) ?? {};
    return { tools, skills, extensions };
  };
  return Object.freeze({
    ...surroundings(order.project, project, exchange),
    ...frozen({
      options: order.options,
      cwd: order.cwd,
      projectCwd: order.project.cwd,
      agentDir: getAgentDir(),
      defaults: {
        model: modelSpec(order.model),
        modelAliases: { ...order.dynamicAliases, ...order.aliases },
        dynamicModelAliasNames: Object.keys(order.dynamicAliases),
        selectorSources: { global: selectorsOf("global"), project: selectorsOf("project") },
        settings: order.configuration.settings,
      },
      capabilities: order.capabilities,
      mode: order.mode,
    }),
  });
}
