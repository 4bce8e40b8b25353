/** What the daemon and a host say to each other. `piewf_protocol/host.py` is the original, and explains each part. */

export const RESULT_TOOL = "workflow_result";
export const VALUE_LIMIT = 10 * 1024 * 1024;

export type Schema = Record<string, unknown>;
export type ContextScope = "global" | "project" | "cwd";
export type Greeting = { pi: string; node: string | null };
export type Project = { cwd: string; trusted: boolean; extensions: string[] };
export type Skill = { name: string; path: string };
export type Accounting = {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
  cost: number;
  reasoning: number;
};
export type Code =
  | "AGENT_FAILED"
  | "CANCELLED"
  | "CONFIG_ERROR"
  | "RESULT_INVALID"
  | "RPC_LIMIT_EXCEEDED"
  | "STORAGE_FAILED"
  | "UNKNOWN_MODEL";

export type Discover = { type: "discover"; cwd: string; trusted: boolean | null };
export type Survey = { type: "survey"; project: Project };
export type Converse = {
  type: "converse";
  project: Project;
  cwd: string;
  env: Record<string, string>;
  sessionFile: string;
  prompt: string;
  notes: string[];
  model: string;
  thinking: string;
  tools: string[];
  extensions: string[];
  skills: Skill[];
  contextFiles: ContextScope[];
  outputSchema: Schema | null;
};
export type Proceed = { type: "proceed" };
export type Verdict = { type: "verdict"; objection: string | null };
export type Steer = { type: "steer"; text: string };
export type Abort = { type: "abort" };

export type Discovered = { type: "discovered"; trusted: boolean; extensions: string[] };
export type Surveyed = {
  type: "surveyed";
  piVersion: string;
  models: string[];
  defaultModel: string | null;
  tools: string[];
  optionalTools: string[];
  skills: Skill[];
  problems: string[];
};
export type Opened = { type: "opened"; sessionId: string; thinking: string; spent: Accounting };
export type SystemPrompt = { type: "systemPrompt"; text: string };
export type Replied = { type: "replied"; text: string; spent: Accounting };
export type Gate = { type: "gate"; before: "tools" | "turn" };
export type ToolStarted = { type: "toolStarted"; call: string; name: string; file?: string };
export type ToolEnded = { type: "toolEnded"; call: string; failed: boolean };
export type Proposed = { type: "proposed"; value: unknown };
export type Answered = { type: "answered"; value: unknown; spent: Accounting };
export type Failed = { type: "failed"; failure: { code: Code; message: string }; spent?: Accounting };

export type Opening = Discover | Survey | Converse;
export type Closing = Discovered | Surveyed | Answered | Failed;
export type Order = Opening | Proceed | Verdict | Steer | Abort;
export type Report = Closing | Opened | SystemPrompt | Replied | Gate | ToolStarted | ToolEnded | Proposed;

export type OrderEnvelope = { exchange: number; order: Order };
export type ReportEnvelope = { exchange: number; report: Report };

/** One line, with no lone surrogate in it. Those are the only surrogates that `JSON.stringify` writes as escapes. */
export function frame(message: Greeting | ReportEnvelope): string {
  const json = JSON.stringify(message);
  return `${json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped === "\\\\" ? escaped : "\ufffd"))}\n`;
}

/** Cuts a stream at line feeds alone: `readline` would also cut at U+2028, which JSON leaves bare. */
export function splitter(onLine: (line: string) => void): (chunk: string) => void {
  let partial = "";
  return (chunk) => {
    const pieces = chunk.split("\n");
    const rest = pieces.pop() ?? "";
    for (const piece of pieces) {
      const line = partial + piece;
      partial = "";
      onLine(line);
    }
    partial += rest;
  };
}
