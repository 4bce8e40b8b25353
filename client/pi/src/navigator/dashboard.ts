/** One run: its tree, and the details and actions of the selected row. They stand side by side if there is room. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { obstacleText } from "../draw/card.ts";
import { isAtWork, isMoving, type Look } from "../draw/look.ts";
import { flatten, isAmiss, isHolder, nodeLine, type Row, runLine } from "../draw/rows.ts";
import { clip, joined, oneLine, pad } from "../draw/text.ts";
import type { Node, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { type Action, actionsFor } from "./actions.ts";
import { details, headline } from "./details.ts";
import { keepFresh } from "./refresh.ts";
import { RegisteredActions } from "./registered.ts";
import { type Frame, type Hint, type Key, pointed, type Screen, show } from "./screen.ts";
import { Cursor, Window } from "./scrolling.ts";

const WIDE = 110;
/** The tree grows and the details change, and the screen should not jump for every line of either. */
const LEAST_HEIGHT = 16;

/** The run's own row, above its tree. */
const ROOT = "root";

const keyOf = (action: Action) => action.key ?? action.label;

/** Gives the run to turn to next, if any. */
export async function dashboard(pi: ExtensionAPI, session: Session, runId: string): Promise<string | undefined> {
  const tree = await session.call("tree", { runId });
  return show<string>(session, (frame) => new Dashboard(pi, session, frame, tree));
}

class Dashboard implements Screen {
  readonly #pi: ExtensionAPI;
  readonly #session: Session;
  readonly #frame: Frame<string>;
  readonly #rows = new Cursor<Row | typeof ROOT>((row) => (row === ROOT ? "" : row.node.id));
  readonly #folded = new Set<string>();
  readonly #registered: RegisteredActions;
  #tree: Tree;
  #focus: "tree" | "details" | "actions" = "tree";
  #details = new Window();
  #actions = new Cursor<Action>(keyOf);
  #wide = false;

  constructor(pi: ExtensionAPI, session: Session, frame: Frame<string>, tree: Tree) {
    [this.#pi, this.#session, this.#frame, this.#tree] = [pi, session, frame, tree];
    this.#registered = new RegisteredActions(session, frame);
    const { runId } = tree.run;
    this.#layOut();
    frame.signal.addEventListener(
      "abort",
      session.on("session.deleted", (deleted) => deleted.runId === runId && frame.close()),
    );
    keepFresh(
      session,
      frame,
      (changed) => changed === runId,
      () => this.#refresh(),
    );
  }

  title(): string {
    const { theme } = this.#frame;
    const { subagent, workflowName, runId } = this.#tree.run;
    const place = this.#focus === "tree" ? this.#rows.place : this.#details.place;
    const name = theme.fg("muted", subagent ? "Subagents › " : "Workflows › ") + theme.bold(oneLine(workflowName));
    return `${name}  ${theme.fg("dim", joined([runId.slice(0, 8), place], "  "))}`;
  }

  isMoving(): boolean {
    return isMoving(this.#tree);
  }

  body(look: Look, width: number, most: number): string[] {
    const height = Math.min(most, Math.max(this.#rows.items.length + 3, LEAST_HEIGHT));
    if (this.#isLone) return this.#sidePane(look, width, most);
    this.#wide = width >= WIDE;
    if (!this.#wide) {
      const lines = this.#focus === "tree" ? this.#treePane(look, width, height) : this.#sidePane(look, width, most);
      return Array.from({ length: Math.max(height, lines.length) }, (_, row) => lines[row] ?? "");
    }
    const left = Math.min(Math.floor(width * 0.58), 110);
    const side = this.#sidePane(look, width - left - 3, most);
    const tree = this.#treePane(look, left, Math.max(height, side.length));
    const bar = look.paint.fg(this.#focus === "tree" ? "borderMuted" : "borderAccent", "│");
    return Array.from(
      { length: Math.max(height, side.length) },
      (_, row) => `${pad(tree[row] ?? "", left)} ${bar} ${side[row] ?? ""}`,
    );
  }

  hints(): Hint[] {
    const enter = this.#onEnter();
    if (this.#focus === "actions")
      return [
        ["↑↓", "choose"],
        ["enter", "do it"],
        ["esc", this.#isLone ? "back" : "tree"],
      ];
    if (this.#focus === "details") return [["↑↓", "scroll"], enter !== "details" && ["enter", enter], ["esc", "tree"]];
    return [
      ["↑↓", "move"],
      ["←→", "fold"],
      ["enter", enter],
      enter !== "details" && ["tab", "details"],
      ["n", "next busy or failed"],
      ["esc", "back"],
    ];
  }

  press(key: Key | undefined): void {
    if (this.#isLone && (key === "cancel" || key === "left")) this.#frame.close();
    else if (this.#isLone) this.#pressInActions(key);
    else if (this.#focus !== "tree" && (key === "cancel" || key === "left" || key === "details")) this.#turnTo("tree");
    else if (this.#focus === "actions") this.#pressInActions(key);
    else if (key === "actions") this.#turnTo("actions");
    else if (key === "confirm") this.#enter();
    else if (this.#focus === "details") this.#details.move(key);
    else this.#pressInTree(key);
  }

  /** A subagent is one row, and that needs no tree to be chosen from. */
  get #isLone(): boolean {
    return Boolean(this.#tree.run.subagent) && this.#rows.items.length === 1;
  }

  get #row(): Row | undefined {
    return this.#rows.item === ROOT ? undefined : this.#rows.item;
  }

  #offered(): Action[] {
    const { tui, close } = this.#frame;
    const subject = { pi: this.#pi, session: this.#session, tui, tree: this.#tree, goTo: close };
    return [...actionsFor(subject, this.#row?.node), ...this.#registered.of(this.#row?.node)];
  }

  async #refresh(): Promise<void> {
    this.#tree = await this.#session.call("tree", { runId: this.#tree.run.runId });
    this.#layOut();
    await this.#loadRegistered();
  }

  /** They may take a Pi's start to learn, so the others do not wait for them. */
  async #loadRegistered(): Promise<void> {
    if (this.#focus !== "actions" || this.#frame.signal.aborted) return;
    await this.#registered.load(this.#tree, this.#row?.node).catch(this.#frame.complain);
    this.#layOut();
    this.#frame.tui.requestRender();
  }

  #layOut(): void {
    const rows = flatten(this.#tree.nodes, (node) => this.#folded.has(node.id));
    const agent = this.#tree.run.subagent && rows.find((row) => row.node.kind === "agent");
    this.#rows.items = agent && !agent.node.children?.length ? [agent] : [ROOT, ...rows];
    if (this.#isLone) this.#focus = "actions";
    if (this.#focus === "actions") this.#actions.items = this.#offered();
  }

  #turnTo(focus: "tree" | "details" | "actions"): void {
    const actions = focus === "actions" ? this.#offered() : [];
    this.#focus = focus === "actions" && !actions.length ? "details" : focus;
    this.#details = new Window();
    this.#actions = new Cursor(keyOf);
    this.#actions.items = actions;
    void this.#loadRegistered();
  }

  #onEnter(): "actions" | "details" | "fold" | "unfold" {
    const row = this.#row;
    if (!row) return "actions";
    if (!this.#wide && this.#focus === "tree") return "details";
    if (isHolder(row.node) && row.node.children?.length) return row.folded ? "unfold" : "fold";
    return row.node.kind === "agent" || (this.#focus === "details" && this.#offered().length) ? "actions" : "details";
  }

  #enter(): void {
    const effect = this.#onEnter();
    if (effect === "fold" || effect === "unfold") {
      this.#fold(effect === "fold");
      this.#turnTo("tree");
    } else this.#turnTo(effect);
  }

  #fold(folded: boolean): void {
    const node = this.#row?.node;
    if (node) folded ? this.#folded.add(node.id) : this.#folded.delete(node.id);
    this.#layOut();
  }

  #pressInTree(key: Key | undefined): void {
    const row = this.#row;
    if (key === "cancel") this.#frame.close();
    else if (key === "details") this.#turnTo("details");
    else if (key === "next") this.#selectNext((node) => !isHolder(node) && (isAtWork(node.state) || isAmiss(node)));
    else if (key === "right") this.#fold(false);
    else if (key === "left" && row?.node.children?.length && !row.folded) this.#fold(true);
    else if (key === "left") this.#rows.select(row?.parent?.node.id ?? "");
    else this.#rows.move(key);
  }

  #pressInActions(key: Key | undefined): void {
    const action = this.#actions.item;
    if (key !== "confirm" || !action) this.#actions.move(key);
    else this.#frame.attempt(() => action.run().finally(() => (action.key ? this.#refresh() : this.#layOut())));
  }

  /** Looks inside what is folded too, and goes round. */
  #selectNext(wanted: (node: Node) => boolean): void {
    const all = flatten(this.#tree.nodes);
    const here = all.findIndex((row) => row.node.id === this.#row?.node.id);
    const found = all.find((row, index) => index > here && wanted(row.node)) ?? all.find((row) => wanted(row.node));
    for (let above = found?.parent; above; above = above.parent) this.#folded.delete(above.node.id);
    this.#layOut();
    if (found) this.#rows.select(found.node.id);
  }

  #treePane(look: Look, width: number, height: number): string[] {
    const tree = this.#tree;
    // On a narrow screen nothing else would say why the run stands still.
    const waits = this.#wide
      ? []
      : (tree.waitingOn ?? []).slice(0, 2).map((each) => look.paint.fg("warning", `  ${obstacleText(each)}`));
    const rows = this.#rows.view(Math.max(height - waits.length, 1), (row, selected) =>
      pointed(
        selected,
        this.#frame.theme,
        width,
        (room) => (row === ROOT ? runLine(tree, look, room) : nodeLine(row, look, room)),
        this.#focus === "tree",
      ),
    );
    return [...rows, ...waits];
  }

  #sidePane(look: Look, width: number, height: number): string[] {
    const node = this.#row?.node;
    const actions = this.#actions.view(height - 2, ({ label }, selected) =>
      pointed(selected, this.#frame.theme, width, () => oneLine(label)),
    );
    const top = [headline(this.#tree, node, look, width), "", ...(actions.length ? [...actions, ""] : [])];
    const facts = this.#details.view(details(this.#tree, node, look, width), Math.max(height - top.length, 0));
    return [...top, ...facts].slice(0, height).map((line) => clip(line, width));
  }
}
