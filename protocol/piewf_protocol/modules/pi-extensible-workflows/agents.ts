/** What setup hooks, transports and attempt actions are given to work with. */

export interface AgentSetupHook {
  priority?: number;
  setup(agent: never, context: never): void | Promise<void>;
}

export interface AgentAttemptAction {
  label: string;
  visible(context: never): boolean;
  run(context: never): void | Promise<void>;
  visibleStandalone?(context: never): boolean;
  runStandalone?(context: never): void | Promise<void>;
}
