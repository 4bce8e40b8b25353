/** The editor of model aliases. The daemon validates each change, and writes it to the settings file. */

import { fuzzyFilter } from "@earendil-works/pi-tui";
import { messageOf } from "../daemon/errors.ts";
import type { Session } from "../session.ts";
import { choose, confirm, promptLine, requireText } from "./prompts.ts";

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
