/**
 * The Pi extension: it forwards tool calls to the piewfd daemon, and draws and delivers what comes back.
 *
 * Each import costs Pi's start-up about half a millisecond, so this file only declares. `shim.ts` has the rest.
 */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import type { LiveSession } from "./live-session.ts";
import { warnOfRival } from "./notices/rival.ts";
import type { Summary, Tree } from "./protocol.ts";
import { readSettings, type Settings } from "./settings.ts";
import { TOOLS, type ToolName } from "./tools/declarations.ts";

/** By when Pi has drawn itself and takes input. */
const STARTED_MS = 250;

const COMMANDS = {
  workflow: "See and control this session's workflow runs",
  subagents: "See and control this session's subagents",
};

export type Command = keyof typeof COMMANDS;

type Shim = typeof import("./shim.ts");
let loaded: Shim | undefined;

function shim(): Shim {
  loaded ??= require("./shim.ts") as Shim; // not `import()`, since a renderer cannot wait
  return loaded;
}

export default function piewf(pi: ExtensionAPI): void {
  const settings = readSettings();
  let started: ExtensionContext | undefined;
  let session: LiveSession | undefined;
  let timer: NodeJS.Timeout | undefined;

  function current(): LiveSession {
    if (!started) throw new Error("Workflows need a session that has started.");
    session ??= shim().open(pi, started, settings);
    return session;
  }

  function close(): void {
    clearTimeout(timer);
    session?.inbox.acknowledge();
    session?.close();
    started = session = undefined;
  }

  declare(pi, settings, current);
  warnOfRival(pi);

  pi.on("session_start", ({ reason }, ctx) => {
    close();
    started = ctx;
    if (reason !== "startup") return void current();
    // A timer's fault would take Pi down. The first call meets it again, and reports it.
    timer = setTimeout(
      () =>
        Promise.resolve()
          .then(current)
          .catch(() => {}),
      STARTED_MS,
    ).unref();
  });
  pi.on("before_agent_start", async (_, ctx) => {
    // A reopened session that is prompted once and exits has only this chance to hear its news in time.
    if (!ctx.hasUI && ctx.sessionManager.getEntries().some(({ type }) => type === "message")) {
      await current().caughtUp();
    }
    session?.inbox.deliver({ mayStartTurn: false });
  });
  pi.on("message_start", () => session?.inbox.acknowledge());
  pi.on("turn_end", () => session?.inbox.turnEnded());
  pi.on("agent_settled", ({ aborted }) => {
    session?.foreground.settled();
    session?.inbox.deliver({ mayStartTurn: !aborted });
  });
  pi.on("session_shutdown", close);
}

function declare(pi: ExtensionAPI, { codemodeTools }: Settings, current: () => LiveSession): void {
  for (const name of Object.keys(TOOLS) as ToolName[]) {
    const { kind, parameters, output, ...words } = TOOLS[name];
    const isForCodemode = codemodeTools === "all" || (codemodeTools === "read-only" && kind === "reads");
    pi.registerTool({
      name,
      ...words,
      parameters: Type.Object(parameters, { additionalProperties: false }),
      outputSchema: output,
      exposure: isForCodemode ? "direct" : "model-only",
      execute: async (...call) => shim().execute(name, current(), call),
      ...(kind === "reads" && { annotations: { readOnlyHint: true } }),
      ...(kind === "starts" && {
        renderCall: (args, theme) => shim().renderCall(name, args, theme),
        renderResult: (...given) => shim().renderResult(...given),
      }),
    });
  }
  for (const [command, description] of Object.entries(COMMANDS) as [Command, string][]) {
    pi.registerCommand(command, { description, handler: (args) => shim().navigate(pi, current(), command, args) });
  }
  pi.registerMessageRenderer<{ run?: Summary }>("workflow", (...given) => shim().renderMessage(...given));
  pi.registerEntryRenderer<Tree>("workflow-receipt", (...given) => shim().renderReceipt(...given));
}
