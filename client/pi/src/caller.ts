/** Describes this Pi to the daemon: its folder, environment, model, tools and trust decision. */

import { existsSync, realpathSync } from "node:fs";
import {
  type ExtensionAPI,
  type ExtensionContext,
  hasTrustRequiringProjectResources,
  parseArgs,
  type ToolInfo,
} from "@earendil-works/pi-coding-agent";
import type { Context, SessionTools } from "./protocol.ts";

/** Reports whether Pi made a trust decision. It trusts a folder with no project resources without making one. */
export function hasDecidedTrust(ctx: ExtensionContext): boolean {
  return hasTrustRequiringProjectResources(ctx.cwd) || parseArgs(process.argv.slice(2)).projectTrustOverride === true;
}

/** Builds the `context` parameter of a request. If Pi has not decided on trust, the daemon decides. */
export function callerContext(pi: ExtensionAPI, ctx: ExtensionContext, isTrustDecided: boolean): Context {
  const { PIEWF_LAUNCHER_PI, PIEWF_LAUNCHER_NODE, ...env } = process.env as Record<string, string>;
  return {
    cwd: ctx.cwd,
    env: { ...env, ...launcherVariables() },
    sessionId: ctx.sessionManager.getSessionId(),
    trusted: ctx.isProjectTrusted() && (isTrustDecided || undefined),
    model: ctx.model && `${ctx.model.provider}/${ctx.model.id}:${pi.getThinkingLevel()}`,
    tools: sessionTools(pi),
  };
}

/** Returns the variables that make agents run in this same Pi, whatever is on PATH. */
function launcherVariables(): Record<string, string> {
  const script = process.argv[1] ?? "";
  const isOneBinary = /\$bunfs|~BUN/.test(script) || script === process.execPath;
  if (isOneBinary) return { PIEWF_LAUNCHER_PI: process.execPath };
  // A program that embeds Pi has its own process title, and cannot be run as `pi`.
  if (!["pi", "pi-rpc"].includes(process.title) || !existsSync(script)) return {};
  return { PIEWF_LAUNCHER_PI: realpathSync(script), PIEWF_LAUNCHER_NODE: process.execPath };
}

function sessionTools(pi: ExtensionAPI): SessionTools {
  const active = new Set(pi.getActiveTools());
  const known = pi.getAllTools().filter(({ name, exposure }) => exposure !== "hidden" && !isWorkflowTool(name));
  const enabled = known.filter(
    ({ name, exposure }) => active.has(name) || exposure === "codemode" || exposure === "deferred",
  );
  const names = (tools: ToolInfo[]) => tools.map(({ name }) => name);
  return {
    active: names(enabled),
    known: names(known),
    callable: names(enabled.filter((tool) => tool.exposure !== "model-only")),
  };
}

function isWorkflowTool(name: string): boolean {
  return /^(workflow$|workflow_|subagents_)/.test(name);
}
