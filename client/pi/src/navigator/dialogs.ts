/** Puts a checkpoint, a question or a budget proposal before the person. To dismiss it is no answer: the run waits on. */

import { DIMENSIONS, LIMITS, limitText } from "../draw/figures.ts";
import { joined, oneLine, plain } from "../draw/text.ts";
import type { Obstacle, Respond, Summary, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { lull } from "./lull.ts";
import { type Choice, choose, required, write } from "./prompts.ts";

const OWN_WORDS = Symbol("own words");

type Answer = Pick<Respond, "approved" | "text">;
type Dialog = Choice<Answer | typeof OWN_WORDS>;

/** For a dialog that comes unasked. Gives whether the person answered. */
export async function answerObstacle(session: Session, run: Summary, obstacle: Obstacle, signal: AbortSignal) {
  if (!session.ctx.hasUI) return false;
  if (session.ctx.mode === "tui") await lull(session, signal);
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

const VERDICTS: [string, Answer][] = [
  ["Approve", { approved: true }],
  ["Reject", { approved: false }],
];

function question(run: Summary, obstacle: Obstacle): Dialog {
  const { kind, name, prompt, context, choices = [], shorthands = {}, freeform } = obstacle;
  const answers: Dialog["options"] = choices.map((text) => [text, { text }]);
  if (freeform || !choices.length)
    answers.push([choices.length ? "Write another answer…" : "Write an answer", OWN_WORDS]);
  const facts = context !== undefined && context !== null && JSON.stringify(context, null, 2);
  return {
    title: `${run.workflowName} › ${kind === "ask" ? "question" : "checkpoint"} ${name}`,
    text: joined([prompt, facts !== "{}" && facts], "\n\n"),
    options: kind === "ask" ? answers : VERDICTS,
    hotkeys: new Map(Object.entries(shorthands).filter(([key]) => key.length === 1)),
  };
}

function proposal({ run, budget }: Tree, { proposed }: Obstacle): Dialog {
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

async function onScreen(session: Session, choice: Dialog, signal: AbortSignal): Promise<Answer | undefined> {
  const options = { signal, blocked: { kind: "question", message: oneLine(choice.title) } } as const;
  const written = () => write(session, { ...choice, accept: (text) => ({ text: required(text) }) }, options);
  // Unasked, an open field would take the rest of a message, and its Enter, for the answer.
  if (isOnlyText(choice) && !choice.wary) return written();
  for (let shown = choice; ; shown = { ...choice, wary: false, selected: choice.options.at(-1)?.[0] }) {
    const picked = await choose(session, shown, options);
    if (picked !== OWN_WORDS) return picked;
    const answer = await written();
    if (answer || isOnlyText(choice)) return answer;
  }
}

/** Not `confirm`, which cannot tell a dismissal from a no. A client may well start on the first option. */
async function overRpc(session: Session, choice: Dialog, signal: AbortSignal): Promise<Answer | undefined> {
  const { ui } = session.ctx;
  const title = `${oneLine(choice.title)}\n\n${plain(choice.text ?? "")}`;
  if (!isOnlyText(choice)) {
    const labels = choice.options.map(([label]) => oneLine(label));
    const label = await ui.select(title, ["Decide later", ...labels], { signal });
    const picked = label === undefined ? undefined : choice.options[labels.indexOf(label)]?.[1];
    if (picked !== OWN_WORDS) return picked;
  }
  const text = await ui.input(title, undefined, { signal });
  return text ? { text } : undefined;
}

function isOnlyText({ options }: Dialog): boolean {
  return options.every(([, answer]) => answer === OWN_WORDS);
}
