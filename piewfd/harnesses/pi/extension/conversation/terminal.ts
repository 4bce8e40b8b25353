/** Shows an agent's session in Pi's own interface, in a host that a person has started in their terminal. */

import { stripVTControlCharacters } from "node:util";
import {
  type AgentSession,
  AgentSessionRuntime,
  type ExtensionAPI,
  type ExtensionContext,
  getAgentDir,
  InteractiveMode,
  initTheme,
} from "@earendil-works/pi-coding-agent";
import { type Exchange, Failure } from "../exchange.ts";
import { interceptQuit } from "../pi-internals.ts";
import { type Display, RESULT_TOOL } from "../wire.ts";

const HELD_HINT = `/quit returns the agent to the run. A valid ${RESULT_TOOL} ends its task.`;
const WATCHING_HINT = "Type to steer the agent, or press Escape to take over. /quit leaves it running.";

/** Pi's interface on one agent. The person either watches it work, or holds it and writes each prompt. */
export class Terminal {
  held: boolean;
  readonly #title: string;
  readonly #exchange: Exchange;
  #wasInterrupted = false;
  #mode: InteractiveMode | undefined;
  #ui: ExtensionContext["ui"] | undefined;

  constructor({ title, held }: Display, exchange: Exchange) {
    this.held = held;
    this.#title = title;
    this.#exchange = exchange;
  }

  /** Whether the person holds the agent, or has asked to by interrupting a turn, as Escape does. */
  get isUserInControl(): boolean {
    return this.held || this.#wasInterrupted;
  }

  extend(pi: ExtensionAPI): void {
    blockSessionSwitching(pi);
    pi.on("agent_start", (_, { signal }) => {
      signal?.addEventListener("abort", () => (this.#wasInterrupted = true));
    });
    pi.on("session_start", (_, { ui }) => {
      this.#ui = ui;
      this.#showStatus();
    });
  }

  /** Start Pi's interface, which also starts the session's extensions. */
  async open(session: AgentSession): Promise<void> {
    const { modelRuntime, settingsManager, resourceLoader } = session;
    const [cwd, agentDir] = [session.sessionManager.getCwd(), getAgentDir()];
    const services = { cwd, agentDir, modelRuntime, settingsManager, resourceLoader, diagnostics: [] };
    const runtime = new AgentSessionRuntime(session, services, () =>
      Promise.reject(new Error("Cannot switch sessions.")),
    );
    // The host must first tell the daemon what was spent. It exits when the daemon disconnects.
    interceptQuit(runtime, () => this.#exchange.halt(new Failure("CANCELLED", "The person quit Pi.")));
    settingsManager.setFullscreenExitOutput("resume-hint"); // Clear our status on exit. These settings are a copy.
    initTheme(settingsManager.getTheme());
    this.#mode = new InteractiveMode(runtime);
    await this.#mode.init();
    this.#mode.run().catch((error) => this.#exchange.halt(Failure.from(error, "AGENT_FAILED")));
  }

  /** Leave every turn to the person, until there is a result or they quit. */
  async hold(session: AgentSession, isOver: () => boolean): Promise<void> {
    if (!this.held) this.#exchange.send({ type: "held" });
    this.held = true;
    this.#showStatus();
    const over = Promise.withResolvers<void>();
    session.subscribe(() => isOver() && over.resolve());
    await Promise.race([over.promise, this.#exchange.halted]);
    await session.waitForIdle();
  }

  close(): void {
    this.#mode?.stop();
  }

  #showStatus(): void {
    const [verb, hint] = this.held ? ["Holding", HELD_HINT] : ["Watching", WATCHING_HINT];
    if (this.#ui) showStatus(this.#ui, `${verb} ${this.#title}`, hint);
  }
}

/** Show two lines above the editor, which say whose session this is and how to leave it. */
export function showStatus(ui: ExtensionContext["ui"], heading: string, advice: string): void {
  const plain = stripVTControlCharacters(heading).replace(/\p{Cc}/gu, " ");
  ui.setWidget("piewf", [ui.theme.fg("accent", plain), ui.theme.fg("muted", advice)]);
}

/** Refuse the commands that would switch to another session or fork this one. */
export function blockSessionSwitching(pi: ExtensionAPI): void {
  const refuse = (_: unknown, { ui }: ExtensionContext) => {
    ui.notify("This Pi is for one agent's session. Use /quit to leave it.", "warning");
    return { cancel: true };
  };
  pi.on("session_before_switch", refuse);
  pi.on("session_before_fork", refuse);
}
