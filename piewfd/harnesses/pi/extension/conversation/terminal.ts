/** Pi's own interface on an agent's session, for a host that a person has started in their terminal. */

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
import { type Display, RESULT_TOOL } from "../wire.ts";
import { showBanner, stayInSession } from "./banner.ts";

const HELD = `/quit gives it back to the run. A valid ${RESULT_TOOL} ends its task.`;
const WORKING = "Type to steer it, Escape to take it over. After /quit it goes on out of sight.";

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

  /** Whether the person has the agent, or has asked for it by cutting a turn short, as Escape does. */
  get isWanted(): boolean {
    return this.held || this.#wasInterrupted;
  }

  extend(pi: ExtensionAPI): void {
    stayInSession(pi);
    pi.on("agent_start", (_, { signal }) => {
      signal?.addEventListener("abort", () => (this.#wasInterrupted = true));
    });
    pi.on("session_start", (_, { ui }) => {
      this.#ui = ui;
      this.#showBanner();
    });
  }

  /** Starts the session's extensions too. */
  async open(session: AgentSession): Promise<void> {
    const { modelRuntime, settingsManager, resourceLoader } = session;
    const [cwd, agentDir] = [session.sessionManager.getCwd(), getAgentDir()];
    const services = { cwd, agentDir, modelRuntime, settingsManager, resourceLoader, diagnostics: [] };
    const runtime = new AgentSessionRuntime(session, services, () => Promise.reject(new Error("It has one session.")));
    // Pi exits when this returns. The host must first tell the daemon what was spent, and exits when that hangs up.
    runtime.dispose = () => {
      this.#exchange.halt(new Failure("CANCELLED", "The person has left."));
      return new Promise(() => {});
    };
    settingsManager.setFullscreenExitOutput("resume-hint"); // or the banner would stay on the screen. It is a copy.
    initTheme(settingsManager.getTheme());
    this.#mode = new InteractiveMode(runtime);
    await this.#mode.init();
    this.#mode.run().catch((error) => this.#exchange.halt(Failure.of(error, "AGENT_FAILED")));
  }

  /** Leaves every turn to the person, until there is a result or they go. */
  async hold(session: AgentSession, isOver: () => boolean): Promise<void> {
    if (!this.held) this.#exchange.report({ type: "held" });
    this.held = true;
    this.#showBanner();
    const over = Promise.withResolvers<void>();
    session.subscribe(() => isOver() && over.resolve());
    await Promise.race([over.promise, this.#exchange.halted]);
    await session.waitForIdle();
  }

  close(): void {
    this.#mode?.stop();
  }

  #showBanner(): void {
    if (this.#ui)
      showBanner(this.#ui, `${this.held ? "Holding" : "Watching"} ${this.#title}`, this.held ? HELD : WORKING);
  }
}
