/** Puts a checkpoint, a question or a budget proposal before the person. To dismiss it is no answer: the run waits on. */

import { DIMENSIONS, LIMITS, limitText } from "../draw/figures.ts";
import { joined, oneLine, plain } from "../draw/text.ts";
import type { Obstacle, Respond, Summary, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { type Choice, choose, enter, required } from "./prompts.ts";

const LULL_MS = 700;

type Answer = Pick<Respond, "approved" | "text">;

export function isAnswerable(obstacle: Obstacle): boolean {
  return ["checkpoint", "ask", "proposal"].includes(obstacle.kind);
}

/** For a dialog that comes unasked. Gives whether the person answered. */
export async function answerObstacle(session: Session, run: Summary, obstacle: Obstacle, signal?: AbortSignal) {
  if (!session.ctx.hasUI) return false;
  if (session.ctx.mode === "tui") await lull(session);
  return (await putToPerson(session, run, obstacle, { signal, wary: true })) !== undefined;
}

/** Gives the answer, if there was one and it was in time. */
export async function putToPerson(
  session: Session,
  run: Summary,
  obstacle: Obstacle,
  { signal, wary }: { signal?: AbortSignal; wary?: boolean } = {},
): Promise<Answer | undefined> {
  const { runId } = run;
  const dismissal = AbortSignal.any([session.signal, ...(signal ? [signal] : [])]);
  if (dismissal.aborted) return undefined;
  const tree = obstacle.kind === "proposal" ? await session.call("tree", { runId, limit: 0 }) : undefined;
  const choice = { ...(tree ? proposal(tree, obstacle) : question(run, obstacle)), wary };
  const answer = await (session.ctx.mode === "tui" ? onScreen : overRpc)(session, choice, dismissal);
  if (!answer || dismissal.aborted) return undefined;
  const subject = tree ? { proposalId: obstacle.proposalId } : { name: obstacle.name };
  const { accepted } = await session.call("respond", { runId, ...subject, ...answer, context: session.context() });
  if (!accepted) session.ctx.ui.notify("That had been answered already, so your answer was not used.", "warning");
  return accepted ? answer : undefined;
}

/** Waits for a pause in the person's typing, so that the dialog cuts no sentence in two. */
function lull(session: Session): Promise<void> {
  return new Promise((resolve) => {
    const stopListening = session.ctx.ui.onTerminalInput(() => void timer.refresh());
    const timer = setTimeout(() => {
      stopListening();
      resolve();
    }, LULL_MS);
  });
}

const VERDICTS: [string, Answer][] = [
  ["Approve", { approved: true }],
  ["Reject", { approved: false }],
];

/** With no options, it asks for text. */
function question(run: Summary, { kind, name, prompt, context, choices = [] }: Obstacle): Choice<Answer> {
  const facts = context !== undefined && context !== null && JSON.stringify(context, null, 2);
  return {
    title: `${run.workflowName} › ${kind === "ask" ? "question" : "checkpoint"} ${name}`,
    text: joined([prompt, facts !== "{}" && facts], "\n\n"),
    options: kind === "ask" ? choices.map((text) => [text, { text }]) : VERDICTS,
  };
}

function proposal({ run, budget }: Tree, { proposed }: Obstacle): Choice<Answer> {
  const changes = LIMITS.flatMap(({ dimension, threshold }) => {
    const [before, after] = [budget, proposed].map((limits) => limits?.[dimension]?.[threshold]);
    if (before === undefined && after === undefined) return [];
    const { name, exact } = DIMENSIONS[dimension];
    const change = before === after ? "(unchanged)" : `→ ${limitText(dimension, after)}`;
    const limits = `${limitText(dimension, before)} ${change}`;
    return `${`${name}, ${threshold}`.padEnd(14)}${limits.padEnd(26)}  ${exact(run.usage[dimension])} used`;
  });
  return { title: `${run.workflowName} › a larger budget`, text: changes.join("\n"), options: VERDICTS };
}

async function onScreen(session: Session, choice: Choice<Answer>, signal: AbortSignal): Promise<Answer | undefined> {
  const options = { signal, blocked: { kind: "question", message: oneLine(choice.title) } } as const;
  if (choice.options.length) return choose(session, choice, options);
  // An open field would take the rest of a message, and its Enter, for the answer.
  if (choice.wary && !(await choose(session, { ...choice, options: [["Write an answer", true]] }, options))) return;
  return enter(session, { ...choice, accept: (text) => ({ text: required(text) }) }, options);
}

/** Not `confirm`, which cannot tell a dismissal from a no. A client may well start on the first option. */
async function overRpc(session: Session, choice: Choice<Answer>, signal: AbortSignal): Promise<Answer | undefined> {
  const { ui } = session.ctx;
  const title = `${oneLine(choice.title)}\n\n${plain(choice.text ?? "")}`;
  if (!choice.options.length) {
    const text = await ui.input(title, undefined, { signal });
    return text ? { text } : undefined;
  }
  const labels = choice.options.map(([label]) => oneLine(label));
  const picked = await ui.select(title, ["Decide later", ...labels], { signal });
  return picked === undefined ? undefined : choice.options[labels.indexOf(picked)]?.[1];
}
