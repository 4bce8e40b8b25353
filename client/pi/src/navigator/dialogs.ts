/** The dialogs for checkpoints, questions and budget proposals. Dismissing one is not an answer: the run waits on. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Component, TUI } from "@earendil-works/pi-tui";
import { LIMITS, limitRow, limitText } from "../draw/figures.ts";
import { joined, oneLine, plain } from "../draw/text.ts";
import type { Blocker, Respond, Summary, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { type Choice, choose, promptText, requireText } from "./prompts.ts";
import { isScreen } from "./screen.ts";

const FREE_TEXT = Symbol("own words");

type Answer = Pick<Respond, "approved" | "text">;
type Dialog = Choice<Answer | typeof FREE_TEXT>;

/** Shows a question that the user did not open, once they pause. Returns whether they answered. */
export async function interruptWithQuestion(session: Session, run: Summary, blocker: Blocker, signal: AbortSignal) {
  if (session.ctx.mode === "tui") await waitUntilInterruptible(session, signal);
  return (await showQuestion(session, run, blocker, { signal, isUnprompted: true })) !== undefined;
}

/** Shows a question and sends the answer to the daemon. Returns the answer if the daemon accepted it. */
export async function showQuestion(
  session: Session,
  run: Summary,
  blocker: Blocker,
  { signal, isUnprompted }: { signal?: AbortSignal; isUnprompted?: boolean } = {},
): Promise<Answer | undefined> {
  const { runId } = run;
  const dismissed = AbortSignal.any([session.signal, ...(signal ? [signal] : [])]);
  if (dismissed.aborted) return undefined;
  const tree = blocker.kind === "proposal" ? await session.call("tree", { runId, limit: 0 }) : undefined;
  const choice = { ...(tree ? proposalDialog(tree, blocker) : questionDialog(run, blocker)), isUnprompted };
  const answer = await (session.ctx.mode === "tui" ? askInTerminal : askOverRpc)(session, choice, dismissed);
  if (!answer || dismissed.aborted) return undefined;
  const subject = tree ? { proposalId: blocker.proposalId } : { name: blocker.name };
  const context = session.userContext(run);
  const { accepted } = await session.call("respond", { runId, ...subject, ...answer, context });
  if (!accepted) session.ctx.ui.notify("That had been answered already, so your answer was not used.", "warning");
  return accepted ? answer : undefined;
}

const APPROVAL_OPTIONS: [string, Answer][] = [
  ["Approve", { approved: true }],
  ["Reject", { approved: false }],
];

function questionDialog(run: Summary, blocker: Blocker): Dialog {
  const { kind, name, prompt, context, choices = [], shorthands = {}, freeform } = blocker;
  const answers: Dialog["options"] = choices.map((text) => [text, { text }]);
  if (freeform || !choices.length)
    answers.push([choices.length ? "Write another answer…" : "Write an answer", FREE_TEXT]);
  const facts = context !== undefined && context !== null && JSON.stringify(context, null, 2);
  return {
    title: `${run.workflowName} › ${kind === "ask" ? "question" : "checkpoint"} ${name}`,
    text: joined([prompt, facts !== "{}" && facts], "\n\n"),
    options: kind === "ask" ? answers : APPROVAL_OPTIONS,
    hotkeys: new Map(Object.entries(shorthands).filter(([key]) => key.length === 1)),
  };
}

function proposalDialog({ run, budget }: Tree, { proposed }: Blocker): Dialog {
  const changes = LIMITS.flatMap(({ dimension, threshold }) => {
    const [before, after] = [budget, proposed].map((limits) => limits?.[dimension]?.[threshold]);
    if (before === undefined && after === undefined) return [];
    const change = before === after ? "(unchanged)" : `→ ${limitText(dimension, after)}`;
    return limitRow({ dimension, threshold }, `${limitText(dimension, before)} ${change}`, run.usage);
  });
  return { title: `${run.workflowName} › a larger budget`, text: changes.join("\n"), options: APPROVAL_OPTIONS };
}

async function askInTerminal(session: Session, choice: Dialog, signal: AbortSignal): Promise<Answer | undefined> {
  const options = { signal, blocked: { kind: "question", message: oneLine(choice.title) } } as const;
  const askForText = () => promptText(session, { ...choice, accept: (text) => ({ text: requireText(text) }) }, options);
  // An unprompted text field would take the rest of a message being typed, and its Enter, as the answer.
  if (isOnlyText(choice) && !choice.isUnprompted) return askForText();
  for (let shown = choice; ; shown = { ...choice, isUnprompted: false, selected: choice.options.at(-1)?.[0] }) {
    const picked = await choose(session, shown, options);
    if (picked !== FREE_TEXT) return picked;
    const answer = await askForText();
    if (answer || isOnlyText(choice)) return answer;
  }
}

/** Asks an RPC client. `confirm` cannot tell dismissal from no. The first option, often preselected, is harmless. */
async function askOverRpc(session: Session, choice: Dialog, signal: AbortSignal): Promise<Answer | undefined> {
  const { ui } = session.ctx;
  const title = `${oneLine(choice.title)}\n\n${plain(choice.text ?? "")}`;
  if (!isOnlyText(choice)) {
    const labels = choice.options.map(([label]) => oneLine(label));
    const label = await ui.select(title, ["Decide later", ...labels], { signal });
    const picked = label === undefined ? undefined : choice.options[labels.indexOf(label)]?.[1];
    if (picked !== FREE_TEXT) return picked;
  }
  const text = await ui.input(title, undefined, { signal });
  return text ? { text } : undefined;
}

function isOnlyText({ options }: Dialog): boolean {
  return options.every(([, answer]) => answer === FREE_TEXT);
}

const TYPING_PAUSE_MS = 700;
const POLL_MS = 100;

/** Waits for a pause in typing, and for any selector such as `/model` to close, since a dialog would discard it. */
async function waitUntilInterruptible(session: Session, signal: AbortSignal): Promise<void> {
  const tui = getTui(session);
  let busyAt = performance.now();
  const stopListening = session.ctx.ui.onTerminalInput(() => {
    busyAt = performance.now();
    return undefined;
  });
  while (!signal.aborted && (performance.now() - busyAt < TYPING_PAUSE_MS || !canBeCovered(tui))) await sleep(POLL_MS);
  stopListening();
}

type FocusAwareTui = TUI & { getFocusedComponent?(): Component | null };

function canBeCovered(tui: FocusAwareTui | undefined): boolean {
  const focused = tui?.getFocusedComponent?.();
  return !focused || "getText" in focused || isScreen(focused); // Every editor has `getText`.
}

/** Gets the TUI through a temporary widget, because Pi passes it only to components. */
function getTui({ ctx: { ui } }: Session): TUI | undefined {
  let found: TUI | undefined;
  ui.setWidget("workflow-tui-probe", (tui) => {
    found = tui;
    return { render: () => [], invalidate() {} };
  });
  ui.setWidget("workflow-tui-probe", undefined);
  return found;
}
