/** The dialogs that a run or the model opens. Dismissing a run's question is not an answer: the run waits on. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Component, TUI } from "@earendil-works/pi-tui";
import { diffText, drawDiff } from "../draw/diff.ts";
import { LIMITS, limitRow, limitText } from "../draw/figures.ts";
import { contextText } from "../draw/formats.mjs";
import { joined, oneLine, plain } from "../draw/text.ts";
import type { Blocker, Diff, Respond, Summary, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { fetchDiff, showDiff } from "./diff.ts";
import { type Choice, choose, promptText, requireText } from "./prompts.ts";
import { isScreen } from "./screen.ts";

const FREE_TEXT = Symbol("own words");
const READ_DIFF = Symbol("read the diff");
/** An RPC client gets a dialog's text in its title, which it may not be able to scroll. */
const MAX_RPC_CHARS = 100_000;

type Answer = Pick<Respond, "approved" | "text">;
type Dialog = Choice<Answer | typeof FREE_TEXT> & { diff?: Diff };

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
  const choice = {
    ...(tree ? proposalDialog(tree, blocker) : await questionDialog(session, run, blocker)),
    isUnprompted,
  };
  const answer = await (session.ctx.mode === "tui" ? askInTerminal : askOverRpc)(session, choice, dismissed);
  if (!answer || dismissed.aborted) return undefined;
  const subject = tree ? { proposalId: blocker.proposalId } : { name: blocker.name };
  const context = session.userContext(run);
  const { accepted } = await session.call("respond", { runId, ...subject, ...answer, context });
  if (!accepted) session.ctx.ui.notify("That had been answered already, so your answer was not used.", "warning");
  return accepted ? answer : undefined;
}

/** Asks the user whether the model may do something. Only choosing `verb` is consent. */
export async function askPermission(
  session: Session,
  { title, text }: { title: string; text: string },
  verb: string,
  signal: AbortSignal,
): Promise<boolean> {
  const { mode, ui } = session.ctx;
  if (mode !== "tui") return ui.confirm(oneLine(title), plain(text), { signal });
  await waitUntilInterruptible(session, signal);
  const choice = { title, text, options: Object.entries({ Cancel: false, [verb]: true }), isUnprompted: true };
  const blocked = { kind: "permission", message: oneLine(title) } as const;
  return (await choose(session, { ...choice, escape: "cancel" }, { signal, blocked })) ?? false;
}

const APPROVAL_OPTIONS: [string, Answer][] = [
  ["Approve", { approved: true }],
  ["Reject", { approved: false }],
];

async function questionDialog(session: Session, run: Summary, blocker: Blocker): Promise<Dialog> {
  const { kind, name, prompt, worktree, choices = [], shorthands = {}, freeform } = blocker;
  const answers: Dialog["options"] = choices.map((text) => [text, { text }]);
  if (freeform || !choices.length)
    answers.push([choices.length ? "Write another answer…" : "Write an answer", FREE_TEXT]);
  const [context, diff] = await Promise.all([
    wholeContext(session, run, blocker),
    worktree === undefined ? undefined : fetchDiff(session, run, worktree),
  ]);
  return {
    title: `${run.workflowName} › ${kind === "ask" ? "question" : "checkpoint"} ${name}`,
    text: joined([prompt, context], "\n\n"),
    diff,
    options: kind === "ask" ? answers : APPROVAL_OPTIONS,
    hotkeys: new Map(Object.entries(shorthands).filter(([key]) => key.length === 1)),
  };
}

/** Returns a checkpoint's context as text. A blocker has only the start of a long one. */
async function wholeContext(session: Session, { runId }: Summary, blocker: Blocker): Promise<string> {
  if (!blocker.contextCut) return contextText(blocker.context);
  return (await session.call("artifact", { runId, kind: "context", path: blocker.path })).text;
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
  const { diff } = choice;
  if (isOnlyText(choice) && !choice.isUnprompted && !diff) return askForText();
  const menu: Choice<Answer | typeof FREE_TEXT | typeof READ_DIFF> = {
    ...choice,
    appendix: diff && ((paint, width) => drawDiff(diff, paint, width).lines),
    options: diff?.worktrees.length ? [...choice.options, ["Read the diff", READ_DIFF]] : choice.options,
  };
  for (let shown = menu; ; ) {
    const picked = await choose(session, shown, options);
    if (typeof picked !== "symbol") return picked;
    if (picked === FREE_TEXT) {
      const answer = await askForText();
      if (answer || (isOnlyText(choice) && !diff)) return answer;
    } else if (diff) await showDiff(session, choice.title, diff, signal);
    shown = { ...menu, isUnprompted: false, selected: menu.options.find(([, value]) => value === picked)?.[0] };
  }
}

/** Asks an RPC client. `confirm` cannot tell dismissal from no. The first option, often preselected, is harmless. */
async function askOverRpc(session: Session, choice: Dialog, signal: AbortSignal): Promise<Answer | undefined> {
  const { ui } = session.ctx;
  const whole = joined([oneLine(choice.title), plain(choice.text ?? ""), choice.diff && diffText(choice.diff)], "\n\n");
  const rest = "\n… The rest is in /workflow in a terminal, and on the page that `/workflow trajectory` opens.";
  const title = whole.length > MAX_RPC_CHARS ? whole.slice(0, MAX_RPC_CHARS).toWellFormed() + rest : whole;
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
