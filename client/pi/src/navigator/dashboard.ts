/** The screen for one run: its tree, and the details and actions of the selected row, side by side if there is room. */

import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import { type DrawOptions, isAtWork, isMoving, mark, tallyText, usageAt, word } from "../draw/appearance.ts";
import { blockerText } from "../draw/card.ts";
import { budgetRows, cacheUseOf, dollars, duration, whole } from "../draw/figures.ts";
import {
  displayState,
  elapsed,
  flatten,
  isContainer,
  isFailedOrStalled,
  nodeLine,
  type Row,
  runLine,
  timeLeft,
} from "../draw/rows.ts";
import { clip, joined, NO_COLOR, oneLine, pad, wrapped } from "../draw/text.ts";
import type { Accounting, Failure, Node, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import { type Action, actionsFor, ExtensionActions, worktreeOf } from "./actions.ts";
import { type Frame, type Hints, type Key, listRow, refreshOnChange, type Screen, showScreen } from "./screen.ts";
import { Cursor, Viewport } from "./scrolling.ts";

const WIDE = 110;
/** A minimum height keeps the screen from jumping as the tree grows and the details change. */
const MIN_HEIGHT = 16;

/** The run's own row, above its tree. */
const ROOT = "root";

const keyOf = (action: Action) => action.key ?? action.label;

/** Shows a run until the user leaves. Returns the ID of the run to show next, if any. */
export async function showDashboard(session: Session, runId: string): Promise<string | undefined> {
  const tree = await session.call("tree", { runId });
  return showScreen<string>(session, {}, (frame) => new Dashboard(session, frame, tree));
}

class Dashboard implements Screen {
  readonly #session: Session;
  readonly #frame: Frame<string>;
  readonly #rows = new Cursor<Row | typeof ROOT>((row) => (row === ROOT ? "" : row.node.id));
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
    return this.#rows.item === ROOT ? undefined : this.#rows.item;
  }

  #availableActions(): Action[] {
    const { tui, close } = this.#frame;
    const subject = { session: this.#session, tui, tree: this.#tree, goTo: close };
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
    this.#rows.items = agent && !agent.node.children?.length ? [agent] : [ROOT, ...rows];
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
    else this.#frame.runAction(() => action.run().finally(() => (action.key ? this.#refresh() : this.#layOut())));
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
      const draw = (room: number) => (row === ROOT ? runLine(tree, look, room) : nodeLine(row, look, room));
      return listRow(selected, this.#frame.theme, width, draw, this.#focus === "tree");
    });
    return [...rows, ...waits];
  }

  #sidePane(look: DrawOptions, width: number, height: number): string[] {
    const node = this.#row?.node;
    const actions = this.#actions.view(height - 2, ({ label }, selected) =>
      listRow(selected, this.#frame.theme, width, () => oneLine(label)),
    );
    const top = [headline(this.#tree, node, look, width), "", ...(actions.length ? [...actions, ""] : [])];
    const facts = this.#details.view(detailLines(this.#tree, node, look, width), Math.max(height - top.length, 0));
    return [...top, ...facts].slice(0, height).map((line) => clip(line, width));
  }
}

type Fact = [name: string, value: string | false | undefined, colour?: ThemeColor];

const NAME_WIDTH = 10;
/** An error or a log line may be megabytes long. */
const MAX_FACT_CHARS = 4000;

/** Draws the details pane's first line: the title, kind and state of the node, or else of the run. */
function headline(tree: Tree, node: Node | undefined, look: DrawOptions, width: number): string {
  const { paint } = look;
  const state = node ? displayState(node) : tree.displayState;
  const title = paint.bold(clip(oneLine(node?.title ?? tree.run.workflowName), width - 28));
  const kind = paint.fg("dim", node?.kind ?? (tree.run.subagent ? "subagent" : "workflow"));
  return `${mark(state, look)} ${title}  ${kind}  ${word(state, paint)}`;
}

/** Draws the labelled facts about the node, or else about the run and its budget. */
function detailLines(tree: Tree, node: Node | undefined, look: DrawOptions, width: number): string[] {
  const { paint } = look;
  const facts = (node ? nodeFacts(node, tree, look) : runFacts(tree, look)).flatMap(([name, value, colour]) =>
    (value ? wrapped(value.slice(0, MAX_FACT_CHARS), width - NAME_WIDTH) : []).map(
      (line, index) =>
        paint.fg("muted", (index ? "" : name).padEnd(NAME_WIDTH)) + (colour ? paint.fg(colour, line) : line),
    ),
  );
  const gauges = node ? [] : budgetRows(tree, usageAt(tree, look.now), paint);
  const version = paint.fg("muted", (tree.budgetVersion ?? 1) > 1 ? `Budget, version ${tree.budgetVersion}` : "Budget");
  return [...facts, ...(gauges.length ? ["", version, ...gauges] : [])];
}

function runFacts(tree: Tree, look: DrawOptions): Fact[] {
  const { run } = tree;
  return [
    ["About", tree.description],
    ...(tree.waitingOn ?? []).map((blocker): Fact => ["Waits on", blockerText(blocker), "warning"]),
    ["Error", errorText(run.error), "error"],
    ["Work", tallyText(tree.tally, NO_COLOR)],
    ["Agents", `${whole(run.usage.agentLaunches)} launched`],
    ["Time", duration(usageAt(tree, look.now).durationMs)],
    ...usageFacts(tree.accounting),
    ["Mode", tree.foreground ? "foreground" : "background"],
    ["ID", run.runId],
    ["Parent", run.parentRunId],
    ["Folder", run.cwd],
    ...(tree.worktrees ?? []).map(({ branch, changed }): Fact => ["Branch", branch + (changed ? "" : " (unchanged)")]),
    ...(tree.warnings ?? []).map((warning): Fact => ["Warning", warning, "warning"]),
    ["Log", tree.logs?.join("\n")],
  ];
}

function nodeFacts(node: Node, tree: Tree, look: DrawOptions): Fact[] {
  const worktree = worktreeOf(node, tree);
  const idleTime = node.lastEventAt !== undefined && !hasEnded(node.state) && duration(look.now - node.lastEventAt);
  return [
    ["Error", errorText(node.error), "error"],
    ["Command", node.command],
    [node.kind === "shell" ? "Last line" : "Answer", node.lastLine],
    ["Exit code", node.exitCode?.toString(), node.exitCode ? "warning" : undefined],
    ["Work", tallyText(node.tally ?? {}, NO_COLOR)],
    ["Role", node.role],
    ["Terminal", node.attached && (node.attached === "held" ? "held by a person" : "works in a pane"), "warning"],
    ["Model", node.model],
    ["Calling", node.toolCalls?.map((call) => call.name).join(", "), "accent"],
    ["Activity", idleTime && `${idleTime} ago`, node.stalled ? "warning" : undefined],
    ["Attempt", (node.attempt ?? 1) > 1 && String(node.attempt)],
    ["Time", node.reused ? "reused from an earlier run" : elapsed(node, look.now)],
    ["Waits", timeLeft(node, look.now)],
    ...usageFacts(node.accounting),
    ["Scope", node.trail?.join(" › ")],
    ["Branch", worktree?.branch],
    ["Worktree", worktree?.path],
    ["ID", node.agentId],
  ];
}

function errorText(error: Failure | undefined): string | undefined {
  return error && joined([error.code + (error.line ? ` at line ${error.line}` : ""), error.message], ": ");
}

function usageFacts(accounting: Accounting | undefined): Fact[] {
  if (!accounting?.input && !accounting?.output) return [];
  const { input, output, reasoning, cacheWrite, cost } = accounting;
  return [
    [
      "Tokens",
      joined([
        `${whole(input + cacheWrite)} in`,
        `${whole(output)} out`,
        reasoning > 0 && `${whole(reasoning)} thinking`,
      ]),
    ],
    ["Cache", cacheUseOf(accounting, true)],
    ["Cost", dollars(cost)],
  ];
}
