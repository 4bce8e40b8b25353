/**
 * The Pi extension: it forwards tool calls to the piewfd daemon, and draws and delivers what comes back.
 *
 * Each import costs Pi's start-up about half a millisecond, so this file only declares. The rest is loaded later.
 */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Component } from "@earendil-works/pi-tui";
import { Type } from "typebox";
import type { LiveSession } from "./live-session.ts";
import { warnOfRival } from "./notices/rival.ts";
import type { Summary, Tree } from "./protocol.ts";
import { readSettings, type Settings } from "./settings.ts";
import { TOOLS, type ToolName } from "./tools/declarations.ts";

/** By when Pi has drawn itself and takes input. */
const STARTED_MS = 250;

/** An entry that marks a session which has set a run going, be it from codemode. */
const HAS_RUNS = "workflow-used";

const COMMANDS = {
  workflow: "See and control this session's workflow runs",
  subagents: "See and control this session's subagents",
};

const TRAJECTORY = { value: "trajectory", label: "trajectory", description: "Follow runs in a browser" };

export type Command = keyof typeof COMMANDS;

/** How far Pi has come with a session. Some of that happens before there is a `LiveSession` to see it. */
export interface Opening {
  readonly ctx: ExtensionContext;
  readonly isFirst: boolean;
  /** Every extension has dealt with its start. */
  isReady: boolean;
  prompts: number;
}

type Implementation = typeof import("./implementation.ts");
let loading: Promise<Implementation> | undefined;
let loaded: Implementation | undefined;

function load(): Promise<Implementation> {
  loading ??= import("./implementation.ts").then((implementation) => (loaded = implementation));
  return loading;
}

export default function piewf(pi: ExtensionAPI): void {
  const settings = readSettings();
  let opening: Opening | undefined;
  let session: LiveSession | undefined;
  let timer: NodeJS.Timeout | undefined;

  async function current(): Promise<LiveSession> {
    const { open } = await load();
    if (!opening) throw new Error("Workflows need a session that has started.");
    session ??= open(pi, opening, settings);
    return session;
  }

  function close(isReload = false): void {
    clearTimeout(timer);
    session?.close(isReload);
    opening = session = undefined;
  }

  function redraw(): void {
    // Only a tool's renderer can ask for a frame, but any change of status brings one.
    if (opening?.ctx.mode === "tui") opening.ctx.ui.setStatus("workflow", undefined);
  }

  declare(pi, settings, current, redraw);
  warnOfRival(pi);

  pi.on("session_start", async ({ reason }, ctx) => {
    close();
    opening = { ctx, isFirst: reason === "startup", isReady: false, prompts: 0 };
    // The first call meets a fault again, and reports it.
    if (opening.isFirst) timer = setTimeout(() => current().catch(() => {}), STARTED_MS).unref();
    else await current();
  });
  pi.on("resources_discover", () => {
    if (opening) opening.isReady = true;
  });
  pi.on("before_agent_start", async (_, ctx) => {
    if (opening) opening.prompts++;
    // A reopened session that is prompted once and exits has only this chance to hear its news in time.
    if (!ctx.hasUI && hasRuns(ctx)) await (await current()).caughtUp();
    session?.inbox.deliver({ mayStartTurn: false });
  });
  pi.on("message_start", () => session?.inbox.acknowledge());
  pi.on("turn_end", () => session?.inbox.turnEnded());
  pi.on("agent_settled", ({ aborted }) => {
    session?.aborts.settled();
    session?.inbox.offer({ mayStartTurn: !aborted });
  });
  pi.on("session_before_switch", () => session?.aborts.leaving());
  pi.on("session_before_fork", () => session?.aborts.leaving());
  pi.on("session_shutdown", ({ reason }) => close(reason === "reload"));
}

/** Not for an empty or a whole word, where the list would take the Enter that is meant to send it. */
function completions(typed: string) {
  return typed && typed !== TRAJECTORY.value && TRAJECTORY.value.startsWith(typed) ? [TRAJECTORY] : null;
}

function hasRuns(ctx: ExtensionContext): boolean {
  return ctx.sessionManager.getEntries().some((entry) => entry.type === "custom" && entry.customType === HAS_RUNS);
}

function declare(pi: ExtensionAPI, settings: Settings, current: () => Promise<LiveSession>, redraw: () => void): void {
  /** A renderer cannot wait, so a plain line stands in until there is one. */
  function drawn(draw: (implementation: Implementation) => Component | undefined): Component {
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
    const { kind, parameters, output, ...words } = TOOLS[name];
    const { codemodeTools } = settings;
    const isForCodemode = codemodeTools === "all" || (codemodeTools === "read-only" && kind === "reads");
    pi.registerTool({
      name,
      ...words,
      parameters: Type.Object(parameters, { additionalProperties: false }),
      outputSchema: output,
      exposure: isForCodemode ? "direct" : "model-only",
      ...(kind === "reads" && { annotations: { readOnlyHint: true } }),
      async execute(...call) {
        const session = await current();
        if (kind === "starts" && !hasRuns(session.ctx)) pi.appendEntry(HAS_RUNS);
        return (await load()).execute(name, session, call);
      },
      renderCall: (args, theme) => drawn(({ renderCall }) => renderCall(name, args, theme)),
      renderResult: (...given) => drawn(({ renderResult }) => renderResult(...given)),
    });
  }
  for (const [command, description] of Object.entries(COMMANDS) as [Command, string][]) {
    const handler = async (args: string) => (await load()).navigate(pi, await current(), command, args);
    const getArgumentCompletions = command === "workflow" ? completions : undefined;
    pi.registerCommand(command, { description, handler, getArgumentCompletions });
  }
  pi.registerMessageRenderer<{ run?: Summary; prose?: string }>("workflow", (...given) =>
    drawn(({ renderMessage }) => renderMessage(...given)),
  );
  pi.registerEntryRenderer<Tree>("workflow-receipt", (...given) =>
    drawn(({ renderReceipt }) => renderReceipt(...given)),
  );
}
