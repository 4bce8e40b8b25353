/** What the daemon is told of the Pi that asks. */

import { existsSync, realpathSync } from "node:fs";
import {
  type ExtensionAPI,
  type ExtensionContext,
  hasTrustRequiringProjectResources,
  parseArgs,
  type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import type { Context, SessionTools } from "./protocol.ts";

/** Pi trusts a folder that has nothing for it to ask about. That is no decision, and is left to the daemon. */
export function hasDecidedTrust(ctx: ExtensionContext): boolean {
  return hasTrustRequiringProjectResources(ctx.cwd) || parseArgs(process.argv.slice(2)).projectTrustOverride === true;
}

export function caller(pi: ExtensionAPI, ctx: ExtensionContext, isTrustDecided: boolean): Context {
  const { PIEWF_LAUNCHER_PI, PIEWF_LAUNCHER_NODE, ...env } = process.env as Record<string, string>;
  return {
    cwd: ctx.cwd,
    env: { ...env, ...thisPi() },
    sessionId: ctx.sessionManager.getSessionId(),
    trusted: ctx.isProjectTrusted() && (isTrustDecided || undefined),
    model: ctx.model && `${ctx.model.provider}/${ctx.model.id}:${pi.getThinkingLevel()}`,
    tools: sessionTools(pi),
  };
}

/** So that agents run in this very Pi, whatever is on PATH. */
function thisPi(): Record<string, string> {
  const script = process.argv[1] ?? "";
  const isOneBinary = /\$bunfs|~BUN/.test(script) || script === process.execPath;
  if (isOneBinary) return { PIEWF_LAUNCHER_PI: process.execPath };
  // A program that only embeds Pi has a title of its own, and is no `pi` command.
  if (!["pi", "pi-rpc"].includes(process.title) || !existsSync(script)) return {};
  return { PIEWF_LAUNCHER_PI: realpathSync(script), PIEWF_LAUNCHER_NODE: process.execPath };
}

function sessionTools(pi: ExtensionAPI): SessionTools {
  const active = new Set(pi.getActiveTools());
  const known = pi.getAllTools().filter(({ name, exposure }) => exposure !== "hidden" && !isWorkflowTool(name));
  const on = known.filter(
    ({ name, exposure }) => active.has(name) || exposure === "codemode" || exposure === "deferred",
  );
  const names = (tools: ToolInfo[]) => tools.map(({ name }) => name);
  return {
    active: names(on),
    known: names(known),
    callable: names(on.filter((tool) => tool.exposure !== "model-only")),
  };
}

function isWorkflowTool(name: string): boolean {
  return /^(workflow$|workflow_|subagents_)/.test(name);
}
