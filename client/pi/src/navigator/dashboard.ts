/** The screen for one run: its tree, and the details and actions of the selected row, side by side if there is room. */

import { type DrawOptions, isAtWork, isMoving } from "../draw/appearance.ts";
import { blockerText } from "../draw/card.ts";
import { flatten, isContainer, isFailedOrStalled, nodeLine, type Row, runLine } from "../draw/rows.ts";
import { clip, joined, oneLine, pad } from "../draw/text.ts";
import { worktreeLine } from "../draw/worktrees.ts";
import type { Node, Tree, WorktreeSummary } from "../protocol.ts";
import type { Session } from "../session.ts";
import type { Action } from "./action.ts";
import { actionsFor, ExtensionActions, worktreeActions } from "./actions.ts";
import { details, worktreeDetails } from "./details.ts";
import { type Frame, type Hints, type Key, listRow, refreshOnChange, type Screen, showScreen } from "./screen.ts";
import { Cursor, Viewport } from "./scrolling.ts";

const WIDE = 110;
/** A minimum height keeps the screen from jumping as the tree grows and the details change. */
const MIN_HEIGHT = 16;

/** The run's own row, above its tree. */
const ROOT = "root";

/** The run, a row of its tree, or one of the worktrees below that. */
type Item = typeof ROOT | Row | WorktreeSummary;

const isRow = (item: Item | undefined) => typeof item === "object" && "node" in item;
const isWorktree = (item: Item | undefined) => typeof item === "object" && "branch" in item;
const idOf = (item: Item) => (isRow(item) ? item.node.id : isWorktree(item) ? `@${item.name}` : "");
const keyOf = (action: Action) => action.key ?? action.label;

/** Shows a run until the user leaves. Returns the ID of the run to show next, if any. */
export async function showDashboard(session: Session, runId: string): Promise<string | undefined> {
  const tree = await session.call("tree", { runId });
  return showScreen<string>(session, {}, (frame) => new Dashboard(session, frame, tree));
}

class Dashboard implements Screen {
  readonly #session: Session;
  readonly #frame: Frame<string>;
  readonly #rows = new Cursor<Item>(idOf);
  readonly #folded = new Set<string>();
  readonly #extensionActions: ExtensionActions;
  #tree: Tree;
  #focus: "tree" | "details" | "actions" = "tree";
  #details = new Viewport();
  #actions = new Cursor<Action>(keyOf);
  #wide = false;

  constructor(session: Session, frame: Frame<string>, tree: Tree) {
    [this.#session, this.#frame, this.#tree] = [session, frame, tree];
    this.#extensionActions = new ExtensionActions(session, frame);
    const { runId } = tree.run;
    this.#layOut();
    session.on("session.deleted", (deleted) => deleted.runId === runId && frame.close(), frame.signal);
    refreshOnChange(session, frame, tree.run, () => this.#refresh());
  }

  title(): string {
    const { theme } = this.#frame;
    const { subagent, workflowName, runId } = this.#tree.run;
    const position = this.#focus === "tree" ? this.#rows.position : this.#details.position;
    const name = theme.fg("muted", subagent ? "Subagents › " : "Workflows › ") + theme.bold(oneLine(workflowName));
    return `${name}  ${theme.fg("dim", joined([runId.slice(0, 8), position], "  "))}`;
  }

  isMoving(): boolean {
    return isMoving(this.#tree);
  }

  body(look: DrawOptions, width: number, maxHeight: number): string[] {
    const height = Math.min(maxHeight, Math.max(this.#rows.items.length + 3, MIN_HEIGHT));
    if (this.#isSingleAgent) return this.#sidePane(look, width, maxHeight);
    this.#wide = width >= WIDE;
    if (!this.#wide) {
      const lines =
        this.#focus === "tree" ? this.#treePane(look, width, height) : this.#sidePane(look, width, maxHeight);
      return Array.from({ length: Math.max(height, lines.length) }, (_, row) => lines[row] ?? "");
    }
    const left = Math.min(Math.floor(width * 0.58), 110);
    const side = this.#sidePane(look, width - left - 3, maxHeight);
    const length = Math.max(height, side.length);
    const tree = this.#treePane(look, left, length);
    const bar = look.paint.fg(this.#focus === "tree" ? "borderMuted" : "borderAccent", "│");
    return Array.from({ length }, (_, row) => `${pad(tree[row] ?? "", left)} ${bar} ${side[row] ?? ""}`);
  }

  hints(): Hints {
    const enter = this.#enterEffect();
    if (this.#focus === "actions")
      return { "↑↓": "choose", enter: "do it", esc: this.#isSingleAgent ? "back" : "tree" };
    if (this.#focus === "details") return { "↑↓": "scroll", enter: enter !== "details" && enter, esc: "tree" };
    const tab = enter !== "details" && "details";
    return { "↑↓": "move", "←→": "fold", enter, tab, n: "next busy or failed", esc: "back" };
  }

  press(key: Key | undefined): void {
    if (this.#isSingleAgent && (key === "cancel" || key === "left")) this.#frame.close();
    else if (this.#isSingleAgent) this.#pressInActions(key);
    else if (this.#focus !== "tree" && (key === "cancel" || key === "left" || key === "details"))
      this.#setFocus("tree");
    else if (this.#focus === "actions") this.#pressInActions(key);
    else if (key === "actions") this.#setFocus("actions");
    else if (key === "confirm") this.#enter();
    else if (this.#focus === "details") this.#details.move(key);
    else this.#pressInTree(key);
  }

  /** Whether the run is a subagent with one row, for which no tree is shown. */
  get #isSingleAgent(): boolean {
    return Boolean(this.#tree.run.subagent) && this.#rows.items.length === 1;
  }

  get #row(): Row | undefined {
    const { item } = this.#rows;
    return isRow(item) ? item : undefined;
  }

  #availableActions(): Action[] {
    const { tui, close } = this.#frame;
    const subject = { session: this.#session, tui, tree: this.#tree, goTo: close };
    if (isWorktree(this.#rows.item)) return worktreeActions(subject, this.#rows.item);
    return [...actionsFor(subject, this.#row?.node), ...this.#extensionActions.forNode(this.#row?.node)];
  }

  async #refresh(): Promise<void> {
    this.#tree = await this.#session.call("tree", { runId: this.#tree.run.runId });
    this.#layOut();
    await this.#loadExtensionActions();
  }

  /** Loads the extensions' actions. That may have to start a Pi, so the built-in actions are shown first. */
  async #loadExtensionActions(): Promise<void> {
    if (this.#focus !== "actions" || this.#frame.signal.aborted) return;
    await this.#extensionActions.load(this.#tree, this.#row?.node).catch(this.#frame.showError);
    this.#layOut();
    this.#frame.tui.requestRender();
  }

  #layOut(): void {
    const rows = flatten(this.#tree.nodes, (node) => this.#folded.has(node.id));
    const agent = this.#tree.run.subagent && rows.find((row) => row.node.kind === "agent");
    const work: Item[] = agent && !agent.node.children?.length ? [agent] : [ROOT, ...rows];
    this.#rows.items = [...work, ...(this.#tree.worktrees ?? [])];
    if (this.#isSingleAgent) this.#focus = "actions";
    if (this.#focus === "actions") this.#actions.items = this.#availableActions();
  }

  #setFocus(focus: "tree" | "details" | "actions"): void {
    const actions = focus === "actions" ? this.#availableActions() : [];
    this.#focus = focus === "actions" && !actions.length ? "details" : focus;
    this.#details = new Viewport();
    this.#actions = new Cursor(keyOf);
    this.#actions.items = actions;
    void this.#loadExtensionActions();
  }

  #enterEffect(): "actions" | "details" | "fold" | "unfold" {
    const row = this.#row;
    if (!row) return "actions";
    if (!this.#wide && this.#focus === "tree") return "details";
    if (isContainer(row.node) && row.node.children?.length) return row.folded ? "unfold" : "fold";
    return row.node.kind === "agent" || (this.#focus === "details" && this.#availableActions().length)
      ? "actions"
      : "details";
  }

  #enter(): void {
    const effect = this.#enterEffect();
    if (effect === "fold" || effect === "unfold") {
      this.#fold(effect === "fold");
      this.#setFocus("tree");
    } else this.#setFocus(effect);
  }

  #fold(folded: boolean): void {
    const node = this.#row?.node;
    if (node) folded ? this.#folded.add(node.id) : this.#folded.delete(node.id);
    this.#layOut();
  }

  #pressInTree(key: Key | undefined): void {
    const row = this.#row;
    if (key === "cancel") this.#frame.close();
    else if (key === "details") this.#setFocus("details");
    else if (key === "next")
      this.#selectNext((node) => !isContainer(node) && (isAtWork(node.state) || isFailedOrStalled(node)));
    else if (key === "right") this.#fold(false);
    else if (key === "left" && row?.node.children?.length && !row.folded) this.#fold(true);
    else if (key === "left") this.#rows.select(row?.parent?.node.id ?? "");
    else this.#rows.move(key);
  }

  #pressInActions(key: Key | undefined): void {
    const action = this.#actions.item;
    if (key !== "confirm" || !action) this.#actions.move(key);
    else
      this.#frame.runAction(() =>
        action.run().finally(() => (this.#frame.signal.aborted ? undefined : this.#refresh())),
      );
  }

  /** Selects the next matching node, unfolding its parents and wrapping around at the end. */
  #selectNext(wanted: (node: Node) => boolean): void {
    const all = flatten(this.#tree.nodes);
    const here = all.findIndex((row) => row.node.id === this.#row?.node.id);
    const found = all.find((row, index) => index > here && wanted(row.node)) ?? all.find((row) => wanted(row.node));
    for (let above = found?.parent; above; above = above.parent) this.#folded.delete(above.node.id);
    this.#layOut();
    if (found) this.#rows.select(found.node.id);
  }

  #treePane(look: DrawOptions, width: number, height: number): string[] {
    const tree = this.#tree;
    // On a narrow screen nothing else shows what the run is waiting for.
    const waits = this.#wide
      ? []
      : (tree.waitingOn ?? []).slice(0, 2).map((each) => look.paint.fg("warning", `  ${blockerText(each)}`));
    const rows = this.#rows.view(Math.max(height - waits.length, 1), (row, selected) => {
      const draw = (room: number) => {
        if (row === ROOT) return runLine(tree, look, room);
        return isRow(row) ? nodeLine(row, look, room) : worktreeLine(row, look.paint, room);
      };
      return listRow(selected, this.#frame.theme, width, draw, this.#focus === "tree");
    });
    return [...rows, ...waits];
  }

  #sidePane(look: DrawOptions, width: number, height: number): string[] {
    const { item } = this.#rows;
    const { headline, lines } = isWorktree(item)
      ? worktreeDetails(item, look.paint, width)
      : details(this.#tree, this.#row?.node, look, width);
    const actions = this.#actions.view(height - 2, ({ label }, selected) =>
      listRow(selected, this.#frame.theme, width, () => oneLine(label)),
    );
    const top = [headline, "", ...(actions.length ? [...actions, ""] : [])];
    const facts = this.#details.view(lines, Math.max(height - top.length, 0));
    return [...top, ...facts].slice(0, height).map((line) => clip(line, width));
  }
}
