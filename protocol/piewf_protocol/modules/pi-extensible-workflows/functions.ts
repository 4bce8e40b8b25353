/** The types for registered functions and the context that they run in. */

// biome-ignore lint/suspicious/noExplicitAny: its shape is set by a schema, which is checked when it is used
export type JsonValue = any;
export type JsonSchema = object;
export type AgentOptions = Record<string, JsonValue>;
export type ShellOptions = { timeoutMs?: number; env?: Record<string, string>; label?: string; keepAlive?: boolean };
export type ShellResult = { exitCode: number | null; stdout: string; stderr: string };
export type WorkflowWorktreeReference = Readonly<{ path: string; branch: string }>;

export interface WorkflowRunContext {
  cwd: string;
  sessionId: string;
  runId: string;
  workflow: { name: string; description?: string };
  args: JsonValue;
  signal: AbortSignal;
}

export interface AgentHandle {
  name: string;
  send(
    prompt: string,
    options?: { outputSchema?: JsonSchema; timeoutMs?: number; maxTurns?: number },
  ): Promise<JsonValue>;
  /** Return a new handle that continues from this conversation as it is now. */
  fork(options: { name: string }): AgentHandle;
}

export interface WorkflowOrchestrationContext {
  agent: {
    (prompt: string, options?: AgentOptions): Promise<JsonValue>;
    create(options: AgentOptions & { name: string }): AgentHandle;
  };
  shell(command: string, options?: ShellOptions): Promise<ShellResult>;
  prompt(template: string, values: Record<string, JsonValue>): string;
  parallel<Tasks extends Record<string, () => unknown>>(
    name: string,
    tasks: Tasks,
  ): Promise<{ [Key in keyof Tasks]: Awaited<ReturnType<Tasks[Key]>> }>;
  parallel<T>(tasks: (() => T | Promise<T>)[]): Promise<(T | null)[]>;
  pipeline<Item>(
    items: Item[],
    ...stages: ((previous: JsonValue, item: Item, index: number) => unknown)[]
  ): Promise<JsonValue[]>;
  pipeline<Key extends string>(
    name: string,
    items: Record<Key, JsonValue>,
    stages: Record<string, (value: JsonValue) => unknown>,
  ): Promise<Record<Key, JsonValue>>;
  withWorktree<T>(
    name: string,
    work: (worktree: WorkflowWorktreeReference) => T | Promise<T>,
    options?: { base?: string },
  ): Promise<T>;
  land(
    name: string,
    options?: {
      onto?: string;
      check?: string;
      resolve?: boolean;
      keepCommits?: boolean;
      message?: string;
      pr?: boolean;
      draft?: boolean;
    },
  ): Promise<
    | { name: string; landed: true; onto: string; commit: string | null; pullRequest?: string }
    | { name: string; landed: false; reason: "conflict" | "check" | "blocked" | "error"; message: string }
  >;
  workflow(saved: string | { scriptPath: string }, args?: JsonValue): Promise<JsonValue>;
  checkpoint(question: { name: string; prompt: string; context?: JsonValue }): Promise<boolean>;
  ask(question: { name: string; prompt: string; choices?: string[] }): Promise<string>;
  phase(name: string): void;
  log(message: string): void;
}

export interface WorkflowFunctionContext extends WorkflowOrchestrationContext {
  run: Readonly<WorkflowRunContext>;
  /** The effective `extensionSettings`. */
  settings: Readonly<Record<string, JsonValue>>;
  invoke(name: string, input: Record<string, JsonValue>, label?: string): Promise<JsonValue>;
}
