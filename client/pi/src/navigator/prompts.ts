/** Small input screens: a choice, a line of text and a longer text. Each returns `undefined` on Escape. */

import { getSelectListTheme } from "@earendil-works/pi-coding-agent";
import { decodeKittyPrintable, Editor, Input, matchesKey } from "@earendil-works/pi-tui";
import { byWidth, oneLine, type Paint, plain, wrapped } from "../draw/text.ts";
import type { Session } from "../session.ts";
import { type Hints, listRow, type ScreenOptions, showScreen } from "./screen.ts";
import { Cursor, Viewport } from "./scrolling.ts";

/** An unprompted dialog ignores keys for this long, because they were meant for what was on the screen before. */
const INPUT_DELAY_MS = 500;

/** A list of options to choose from. Escape codes are removed from its text before it is drawn. */
export interface Choice<T> {
  title: string;
  text?: string;
  /** Draws further lines below the text, which scroll with it. */
  appendix?(paint: Paint, width: number): string[];
  options: [label: string, value: T][];
  /** The label that is selected at first. */
  selected?: string;
  /** Whether the user did not open it. If so, it starts with no selection and guards against stray keys. */
  isUnprompted?: boolean;
  /** What the footer says that Escape does. */
  escape?: string;
  /** The label that each of these keys selects. The user must still press Enter. */
  hotkeys?: Map<string, string>;
}

/** Shows a menu, and returns the value of the option that the user chooses. */
export function choose<T>(session: Session, choice: Choice<T>, options: ScreenOptions = {}): Promise<T | undefined> {
  return showScreen<T>(session, options, ({ theme, close }) => {
    const cursor = new Cursor<[string, T]>(([label]) => label);
    const viewport = new Viewport();
    const readyAt = choice.isUnprompted ? performance.now() + INPUT_DELAY_MS : 0;
    let [ready, hasSelection] = [!choice.isUnprompted, !choice.isUnprompted];
    let typed = ""; // A hotkey counts only when typed alone, since a sentence may end in one.
    const reading = byWidth((width) => {
      const [text, appendix] = [choice.text ? wrapped(choice.text, width) : [], choice.appendix?.(theme, width)];
      return appendix ? text.concat("", appendix) : text;
    });
    cursor.items = choice.options;
    if (choice.selected) cursor.select(choice.selected);
    return {
      takesText: choice.isUnprompted,
      title: () => theme.bold(oneLine(choice.title)),
      isMoving() {
        ready = performance.now() >= readyAt;
        return !ready;
      },
      body(_, width, height) {
        const lines = reading(width);
        const room = Math.max(height - 1 - lines.length, Math.ceil(height / 2));
        const rows = cursor.view(room, ([label], selected) =>
          listRow(selected && hasSelection, theme, Math.min(width, 78), () => plain(label).replace(/\s/g, " ")),
        );
        return lines.length ? [...viewport.view(lines, height - 1 - rows.length), "", ...rows] : rows;
      },
      hints(): Hints {
        if (!ready) return {};
        return {
          [["↑↓", ...(choice.hotkeys?.keys() ?? [])].slice(0, 8).join(" ")]: "choose",
          enter: hasSelection && "confirm",
          "pgup/pgdn": viewport.position && `read ${viewport.position}`,
          esc: choice.escape ?? (choice.isUnprompted ? "decide later" : "back"),
        };
      },
      press(key, data) {
        const text = decodeKittyPrintable(data) ?? data;
        const isText = /^\P{Cc}/u.test(text);
        if (isText) typed = choice.isUnprompted ? typed + text : text;
        const wanted = isText ? choice.hotkeys?.get(typed.toLowerCase()) : undefined;
        if (!ready) return;
        if (isText && choice.isUnprompted) hasSelection = wanted !== undefined;
        if (wanted) cursor.select(wanted);
        else if (key === "cancel") close();
        else if (viewport.position && (key === "pageUp" || key === "pageDown")) viewport.move(key);
        else if (!hasSelection) hasSelection = key === "up" || key === "down";
        else if (key === "confirm") close(cursor.item?.[1]);
        else cursor.move(key);
      },
    };
  });
}

/** Asks the user to confirm an action. Cancel is selected at first, so Enter alone declines. */
export async function confirm(session: Session, title: string, text: string, verb: string): Promise<boolean> {
  const options = Object.entries({ Cancel: false, [verb]: true });
  return (await choose(session, { title, text, options })) ?? false;
}

interface Field<T> {
  title: string;
  text?: string;
  /** Converts the text to the result. If it throws, the error is shown and the text stays. */
  accept(text: string): Promise<T> | T;
}

interface LineField<T> extends Field<T> {
  value?: string;
  /** Returns completions. Tab accepts the first. */
  suggest?(text: string): string[];
}

export function promptLine<T>(session: Session, field: LineField<T>, options: ScreenOptions = {}) {
  return showScreen<T>(session, options, ({ theme, close, runAction }) => {
    const input = new Input();
    const suggestions = () => field.suggest?.(input.getValue()).slice(0, 5).map(oneLine) ?? [];
    input.focused = true;
    input.setValue(oneLine(field.value ?? ""));
    return {
      takesText: true,
      title: () => theme.bold(oneLine(field.title)),
      body: (_, width, height) => [
        ...(field.text ? [...wrapped(field.text, width).slice(0, height - 2), ""] : []),
        ...input.render(width),
        ...suggestions().map((suggestion, index) => theme.fg(index ? "dim" : "accent", `  ${suggestion}`)),
      ],
      hints: () => ({ tab: suggestions().length > 0 && "complete", enter: "confirm", esc: "back" }),
      press(key, data) {
        if (key === "cancel") close();
        else if (key === "confirm") runAction(async () => close(await field.accept(input.getValue().trim())));
        else if (matchesKey(data, "tab")) input.setValue(suggestions()[0] ?? input.getValue());
        else input.handleInput(data);
      },
    };
  });
}

/** Asks for text that may have several lines. */
export function promptText<T>(session: Session, field: Field<T>, options: ScreenOptions = {}): Promise<T | undefined> {
  return showScreen<T>(session, options, ({ tui, theme, close, runAction }) => {
    const borderColor = (text: string) => theme.fg("borderMuted", text);
    const editor = new Editor(tui, { borderColor, selectList: getSelectListTheme() });
    const reading = byWidth((width) => wrapped(field.text ?? "", width));
    editor.focused = editor.disableSubmit = true;
    return {
      takesText: true,
      title: () => theme.bold(oneLine(field.title)),
      body(_, width, height) {
        const rows = editor.render(width);
        return [...reading(width).slice(0, Math.max(height - rows.length, 0)), ...rows];
      },
      hints: () => ({ enter: "confirm", "ctrl+j": "new line", esc: "back" }),
      press(key, data) {
        if (key === "cancel") close();
        else if (key !== "confirm" || data === "\n") editor.handleInput(data);
        else runAction(async () => close(await field.accept(editor.getExpandedText().trim())));
      },
    };
  });
}

export function requireText(text: string): string {
  if (!text) throw new Error("Write something, or press Escape.");
  return text;
}
