/**
 * The entry point of the Pi extension, which forwards tool calls to the piewfd daemon and shows the results.
 *
 * Each import adds about half a millisecond to Pi's start-up, so this file only registers tools, commands and event
 * handlers. `implementation.ts` is loaded later.
 */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type ExtensionAPI, type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import { Type } from "typebox";
import type { LiveSession } from "./live-session.ts";
import { warnOfConflict } from "./package-conflict.ts";
import type { Summary, Tree } from "./protocol.ts";
import type { StartupState } from "./session.ts";
import { COMMANDS, type Command, TOOLS, type ToolName } from "./tools/declarations.ts";

/** The implementation is loaded after this delay, by which time Pi has drawn itself and accepts input. */
const LOAD_DELAY_MS = 250;

/** The type of the session entry which records that the session started a run, directly or from codemode. */
const HAS_RUNS = "workflow-used";

const TRAJECTORY = { value: "trajectory", label: "trajectory", description: "Follow runs in a browser" };

type SessionGetter = () => Promise<LiveSession>;
type Implementation = typeof import("./implementation.ts");
let loading: Promise<Implementation> | undefined;
let loaded: Implementation | undefined;

function load(): Promise<Implementation> {
  loading ??= import("./implementation.ts").then((implementation) => (loaded = implementation));
  return loading;
}

export default function piewf(pi: ExtensionAPI): void {
  const settings = readSettings();
  let startup: StartupState | undefined;
  let session: LiveSession | undefined;
  let timer: NodeJS.Timeout | undefined;

  async function getSession(): Promise<LiveSession> {
    const { openSession } = await load();
    if (!startup) throw new Error("Workflows need a session that has started.");
    session ??= openSession(pi, startup, settings.backgroundWidget);
    return session;
  }

  function close(isReload = false): void {
    clearTimeout(timer);
    session?.close(isReload);
    startup = session = undefined;
  }

  function redraw(): void {
    // Only a tool's renderer can request a redraw, but any change of status causes one.
    if (startup?.ctx.mode === "tui") startup.ctx.ui.setStatus("workflow", undefined);
  }

  register(pi, settings, getSession, redraw);
  warnOfConflict(pi);

  pi.on("session_start", async ({ reason }, ctx) => {
    close();
    startup = { ctx, isFirst: reason === "startup", isReady: false, promptCount: 0 };
    // An error here happens again in the first tool call, which reports it.
    if (startup.isFirst) timer = setTimeout(() => getSession().catch(() => {}), LOAD_DELAY_MS).unref();
    else await getSession();
  });
  pi.on("resources_discover", () => {
    if (startup) startup.isReady = true;
  });
  pi.on("before_agent_start", async (_, ctx) => {
    if (startup) startup.promptCount++;
    // A reopened session that exits after one prompt has no later chance to receive its results.
    if (!ctx.hasUI && hasRuns(ctx)) await (await getSession()).waitForBacklog();
    session?.inbox.deliver({ mayStartTurn: false });
  });
  pi.on("message_start", () => session?.inbox.acknowledge());
  pi.on("turn_end", () => session?.inbox.turnEnded());
  pi.on("agent_settled", ({ aborted }) => {
    session?.foreground.aborts.agentSettled();
    session?.inbox.onIdle({ mayStartTurn: !aborted });
  });
  pi.on("session_before_switch", () => session?.foreground.aborts.sessionSwitching());
  pi.on("session_before_fork", () => session?.foreground.aborts.sessionSwitching());
  pi.on("session_shutdown", ({ reason }) => close(reason === "reload"));
}

/** Completes a partly typed `trajectory`. For an empty or a whole word, the list would swallow the user's Enter. */
function completions(typed: string) {
  return typed && typed !== TRAJECTORY.value && TRAJECTORY.value.startsWith(typed) ? [TRAJECTORY] : null;
}

function hasRuns(ctx: ExtensionContext): boolean {
  return ctx.sessionManager.getEntries().some((entry) => entry.type === "custom" && entry.customType === HAS_RUNS);
}

function register(pi: ExtensionAPI, settings: Settings, getSession: SessionGetter, redraw: () => void): void {
  /** Draws a placeholder until the implementation has loaded, because a renderer cannot be asynchronous. */
  function lazyComponent(draw: (implementation: Implementation) => Component | undefined): Component {
    let component = loaded && draw(loaded);
    if (component) return component;
    load()
      .then(redraw)
      .catch(() => {});
    return {
      render(width) {
        component ??= loaded && draw(loaded);
        return component?.render(width) ?? ["…"];
      },
      invalidate: () => component?.invalidate(),
    };
  }

  for (const name of Object.keys(TOOLS) as ToolName[]) {
    const { kind, parameters, output, ...descriptions } = TOOLS[name];
    const { codemodeTools } = settings;
    const isForCodemode = codemodeTools === "all" || (codemodeTools === "read-only" && kind === "reads");
    pi.registerTool({
      name,
      ...descriptions,
      parameters: Type.Object(parameters, { additionalProperties: false }),
      outputSchema: output,
      exposure: isForCodemode ? "direct" : "model-only",
      ...(kind === "reads" && { annotations: { readOnlyHint: true } }),
      async execute(...call) {
        const session = await getSession();
        if (kind === "starts" && !hasRuns(session.ctx)) pi.appendEntry(HAS_RUNS);
        return (await load()).execute(name, session, call);
      },
      renderCall: (args, theme) => lazyComponent(({ renderCall }) => renderCall(name, args, theme)),
      renderResult: (...renderArgs) => lazyComponent(({ renderResult }) => renderResult(...renderArgs)),
    });
  }
  for (const [command, description] of Object.entries(COMMANDS) as [Command, string][]) {
    const handler = async (args: string) => (await load()).navigate(await getSession(), command, args);
    const getArgumentCompletions = command === "workflow" ? completions : undefined;
    pi.registerCommand(command, { description, handler, getArgumentCompletions });
  }
  pi.registerMessageRenderer<{ run?: Summary; prose?: string }>("workflow", (...renderArgs) =>
    lazyComponent(({ renderMessage }) => renderMessage(...renderArgs)),
  );
  pi.registerEntryRenderer<Tree>("workflow-receipt", (...renderArgs) =>
    lazyComponent(({ renderReceipt }) => renderReceipt(...renderArgs)),
  );
}

interface Settings {
  backgroundWidget: boolean;
  codemodeTools: "all" | "read-only" | "none";
}

/** Reads the global settings that only this extension uses. The daemon validates the file at each launch. */
function readSettings(): Settings {
  try {
    const path = join(getAgentDir(), "pi-extensible-workflows", "settings.json");
    const bytes = readFileSync(path);
    const text = new TextDecoder(bytes[0] === 0xff ? "utf-16le" : "utf-8").decode(bytes); // It drops a BOM.
    const { backgroundWidget, codemodeTools = "all" } = JSON.parse(text);
    return { backgroundWidget: backgroundWidget !== false, codemodeTools };
  } catch {
    return { backgroundWidget: true, codemodeTools: "all" };
  }
}
