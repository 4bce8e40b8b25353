/** The editors of a run's budget limits and of the model aliases. The daemon validates and saves each change. */

import { fuzzyFilter } from "@earendil-works/pi-tui";
import { messageOf } from "../daemon/errors.ts";
import { DIMENSIONS, type Dimension, LIMITS, type Limit, limitRow, limitText } from "../draw/figures.ts";
import type { Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { choose, confirm, promptLine, requireText } from "./prompts.ts";

type Patch = Partial<Record<Dimension, Partial<Record<Limit["threshold"], number | null>>>>;

const NONE = "none";
const UNITS: Record<Dimension, { example: string; scales: Record<string, number> }> = {
  tokens: { example: "120000, 500k or 2M", scales: { "": 1, k: 1e3, m: 1e6 } },
  costUsd: { example: "5 or 0.50", scales: { "": 1 } },
  durationMs: { example: "90s, 20m or 1.5h", scales: { s: 1e3, m: 6e4, h: 36e5 } },
  agentLaunches: { example: "40", scales: { "": 1 } },
};

/** Lets the user edit limits, and returns the result of `apply`. If that throws, the error is shown and edits stay. */
export async function editBudget<T>(session: Session, tree: Tree, apply: (patch: Patch) => Promise<T>) {
  const patch: Patch = {};
  let problem: string | undefined;
  const label = ({ dimension, threshold }: Limit) => {
    const [before, after] = [tree.budget, patch].map((limits) => limits?.[dimension]?.[threshold]);
    const limits = limitText(dimension, before) + (after === undefined ? "" : ` → ${limitText(dimension, after)}`);
    return limitRow({ dimension, threshold }, limits, tree.run.usage);
  };
  const exhausted = LIMITS.find(
    (each) => each.threshold === "hard" && tree.crossings?.exhausted?.includes(each.dimension),
  );

  for (let selected = exhausted && label(exhausted); ; ) {
    const options = LIMITS.map((limit): [string, Limit | "apply"] => [label(limit), limit]);
    if (Object.keys(patch).length) options.push(["Apply", "apply"]);
    const text = problem ?? "Agents are asked to wrap up at a soft limit, and are stopped at a hard one.";
    const picked = await choose(session, { title: `${tree.run.workflowName} › budget`, text, options, selected });
    if (picked === undefined) return undefined;
    if (picked === "apply") {
      try {
        return await apply(patch);
      } catch (error) {
        problem = messageOf(error);
        continue;
      }
    }
    const { dimension, threshold } = picked;
    const limit = await askLimit(session, picked, { ...tree.budget?.[dimension], ...patch[dimension] }[threshold]);
    if (limit !== undefined) patch[dimension] = { ...patch[dimension], [threshold]: limit };
    selected = limit === undefined ? label(picked) : "Apply";
  }
}

/** Asks for a limit; `undefined` means unchanged. Removing one takes a word, so repeated Enters cannot do it. */
function askLimit(session: Session, { dimension, threshold }: Limit, current: number | null | undefined) {
  const value = typeof current === "number" ? formatLimit(dimension, current) : "";
  return promptLine(session, {
    title: `The ${threshold} limit on ${DIMENSIONS[dimension].name}`,
    text: `Such as ${UNITS[dimension].example}. For no limit, write ${NONE}.`,
    value,
    accept: (text) => (text === value ? undefined : parseLimit(dimension, text)),
  });
}

/** Formats an amount in the largest unit that divides it evenly. */
export function formatLimit(dimension: Dimension, amount: number): string {
  const units = Object.entries(UNITS[dimension].scales);
  const [unit, scale] = units.findLast(([, scale], index) => !index || (amount && amount % scale === 0)) ?? ["", 1];
  return `${amount / scale}${dimension === "tokens" && unit === "m" ? "M" : unit}`;
}

/** Parses an amount such as `500k` or `1.5h`. Returns null for "none", and throws for anything else. */
export function parseLimit(dimension: Dimension, text: string): number | null {
  if (text.toLowerCase() === NONE) return null;
  const { example, scales } = UNITS[dimension];
  const [, digits, unit = ""] = /^\$?((?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d+)?) ?([a-z]?)$/.exec(text.toLowerCase()) ?? [];
  const scale = scales[unit];
  if (!digits || !scale) throw new Error(`Write an amount such as ${example}, or ${NONE}.`);
  const amount = Number(digits.replaceAll(",", "")) * scale;
  return dimension === "costUsd" ? amount : Math.round(amount);
}

const ADD = Symbol("add");

/** Lets the user add, change and delete aliases until they press Escape. */
export async function editAliases(session: Session): Promise<void> {
  const save = (changes: Record<string, string | null>) =>
    session.call("aliases", { changes, context: session.context() });
  let { path, aliases } = await save({});

  async function askTarget(name: string) {
    const models = session.ctx.modelRegistry.getAvailable().map((model) => `${model.provider}/${model.id}`);
    const targets = [...models, ...Object.keys(aliases).filter((other) => other !== name)];
    return promptLine(session, {
      title: `Model aliases › ${name}`,
      text: "A model as provider/model:thinking, or another alias.",
      value: Object.hasOwn(aliases, name) ? aliases[name] : "",
      suggest: (text) =>
        targets.includes(text.replace(/:\w*$/, "")) ? [] : fuzzyFilter(targets, text, (each) => each),
      async accept(text) {
        const isKnown = !text.includes("/") || [text, text.replace(/:\w*$/, "")].some((each) => models.includes(each));
        const warning = "It may be mistyped, or its provider may have no key. A launch that uses it would be refused.";
        if (!isKnown && !(await confirm(session, `Pi has no model ${text}`, warning, "Save it anyway")))
          throw new Error("Not saved.");
        return save({ [name]: requireText(text) });
      },
    });
  }

  async function add() {
    const name = await promptLine(session, {
      title: "Model aliases › a new alias",
      text: "Its name.",
      accept(name) {
        if (!/^[A-Za-z][\w-]*$/.test(name)) throw new Error("A name is a letter, then letters, digits, _ or -.");
        return name;
      },
    });
    return name === undefined ? undefined : askTarget(name);
  }

  async function change(name: string) {
    const title = `Model aliases › ${name}`;
    const options = Object.entries({ "Change its target…": "change", "Delete…": "delete" });
    const picked = await choose(session, { title, text: `${name} → ${aliases[name]}`, options });
    if (picked === "change") return askTarget(name);
    const warning = "Scripts that name it will be refused.";
    return picked && (await confirm(session, `Delete ${name}?`, warning, "Delete"))
      ? save({ [name]: null })
      : undefined;
  }

  for (let problem: string | undefined; ; ) {
    const longest = Math.max(...Object.keys(aliases).map((name) => name.length));
    const options = Object.entries(aliases).map(([name, target]): [string, string | typeof ADD] => [
      `${name.padEnd(longest)}  →  ${target}`,
      name,
    ]);
    const text = problem ?? `Launches and resumes read these from ${path}`;
    options.push(["Add an alias…", ADD]);
    const picked = await choose(session, { title: "Model aliases", text, options });
    if (picked === undefined) return;
    try {
      ({ path, aliases } = (await (picked === ADD ? add() : change(picked))) ?? { path, aliases });
      problem = undefined;
    } catch (error) {
      problem = messageOf(error);
    }
  }
}
