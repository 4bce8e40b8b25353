/** Small input screens: a choice, a line of text and a longer text. Each returns `undefined` on Escape. */

import { getSelectListTheme } from "@earendil-works/pi-coding-agent";
import { decodeKittyPrintable, Editor, Input, matchesKey } from "@earendil-works/pi-tui";
import { byWidth, oneLine, type Paint, plain, wrapped } from "../draw/text.ts";
import type { Session } from "../session.ts";
import { type Hints, listRow, type ScreenOptions, showScreen } from "./screen.ts";
import { Cursor, Viewport } from "./scrolling.ts";

/** An unprompted dialog ignores keys for this long, because they were meant for what was on the screen before. */
const INPUT_DELAY_MS = 500;

const SUGGESTION_ROWS = 5;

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
  /** Returns completions for what was typed, the likeliest first. The arrow keys and Tab put one in the field. */
  suggest?(text: string): string[];
}

export function promptLine<T>(session: Session, field: LineField<T>, options: ScreenOptions = {}) {
  return showScreen<T>(session, options, ({ theme, close, runAction }) => {
    const input = new Input();
    let [typed, picked] = [oneLine(field.value ?? ""), 0]; // 0 is the typed text, and the suggestions follow it.
    const suggestions = () => field.suggest?.(typed).map(oneLine) ?? [];
    const pick = (step: number) => {
      const texts = [typed, ...suggestions()];
      picked = (picked + step + texts.length) % texts.length;
      input.setValue("");
      input.handleInput(`\x1b[200~${texts[picked]}\x1b[201~`); // A paste, unlike `setValue`, moves the cursor.
    };
    const rows = (width: number) => {
      const top = Math.max(picked - SUGGESTION_ROWS, 0);
      return suggestions()
        .slice(top, top + SUGGESTION_ROWS)
        .map((text, index) =>
          listRow(top + index + 1 === picked, theme, Math.min(width, 78), () => theme.fg("muted", text)),
        );
    };
    input.focused = true;
    pick(0);
    return {
      takesText: true,
      title: () => theme.bold(oneLine(field.title)),
      body: (_, width, height) => [
        ...(field.text ? [...wrapped(field.text, width).slice(0, height - 2), ""] : []),
        ...input.render(width),
        ...rows(width),
      ],
      hints: () => ({ "↑↓/tab": suggestions().length > 0 && "choose", enter: "confirm", esc: "back" }),
      press(key, data) {
        if (key === "cancel") close();
        else if (key === "confirm") runAction(async () => close(await field.accept(input.getValue().trim())));
        else if (key === "down" || matchesKey(data, "tab")) pick(1);
        else if (key === "up" || matchesKey(data, "shift+tab")) pick(-1);
        else {
          const before = input.getValue();
          input.handleInput(data);
          if (input.getValue() !== before) [typed, picked] = [input.getValue(), 0];
        }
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
