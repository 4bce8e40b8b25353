/** The small screens: a choice, a line of text, and a longer text. Escape gives `undefined`. */

import { getSelectListTheme } from "@earendil-works/pi-coding-agent";
import { decodeKittyPrintable, Editor, Input, matchesKey } from "@earendil-works/pi-tui";
import { oneLine, plain, wrapped } from "../draw/text.ts";
import type { Session } from "../session.ts";
import { type Options, pointed, show } from "./screen.ts";
import { Cursor, Window } from "./scrolling.ts";

/** Keys that come sooner were meant for whatever was on the screen before. */
const TIME_TO_NOTICE_MS = 500;

/** Its text need not be safe. */
export interface Choice<T> {
  title: string;
  text?: string;
  options: [label: string, value: T][];
  /** The label to start on. */
  selected?: string;
  /** It came unasked: nothing is selected, typing selects nothing, and no key counts at first. */
  wary?: boolean;
  /** The label that each of these keys points at. Enter must still follow. */
  hotkeys?: Map<string, string>;
}

export function choose<T>(session: Session, choice: Choice<T>, options?: Options): Promise<T | undefined> {
  return show<T>(
    session,
    ({ theme, close }) => {
      const cursor = new Cursor<[string, T]>(([label]) => label);
      const window = new Window();
      const readyAt = choice.wary ? performance.now() + TIME_TO_NOTICE_MS : 0;
      let [ready, pointing] = [!choice.wary, !choice.wary];
      let typed = ""; // a hotkey counts only alone, since the rest of a sentence may end in one
      cursor.items = choice.options;
      if (choice.selected) cursor.select(choice.selected);
      return {
        takesText: choice.wary,
        title: () => theme.bold(oneLine(choice.title)),
        isMoving() {
          ready = performance.now() >= readyAt;
          return !ready;
        },
        body(_, width, height) {
          const lines = choice.text ? wrapped(choice.text, width) : [];
          const room = Math.max(height - 1 - lines.length, Math.ceil(height / 2));
          const rows = cursor.view(room, ([label], selected) =>
            pointed(selected && pointing, theme, Math.min(width, 78), () => plain(label).replace(/\s/g, " ")),
          );
          return lines.length ? [...window.view(lines, height - 1 - rows.length), "", ...rows] : rows;
        },
        hints() {
          if (!ready) return [];
          return [
            [["↑↓", ...(choice.hotkeys?.keys() ?? [])].slice(0, 8).join(" "), "choose"],
            pointing && ["enter", "confirm"],
            Boolean(window.place) && ["pgup/pgdn", `read ${window.place}`],
            ["esc", choice.wary ? "decide later" : "back"],
          ];
        },
        press(key, data) {
          const text = decodeKittyPrintable(data) ?? data;
          const isText = /^\P{Cc}/u.test(text);
          if (isText) typed = choice.wary ? typed + text : text;
          const wanted = isText ? choice.hotkeys?.get(typed.toLowerCase()) : undefined;
          if (!ready) return;
          if (isText && choice.wary) pointing = wanted !== undefined;
          if (wanted) cursor.select(wanted);
          else if (key === "cancel") close();
          else if (window.place && (key === "pageUp" || key === "pageDown")) window.move(key);
          else if (!pointing) pointing = key === "up" || key === "down";
          else if (key === "confirm") close(cursor.item?.[1]);
          else cursor.move(key);
        },
      };
    },
    options,
  );
}

/** Enter alone says no. */
export async function confirm(session: Session, title: string, text: string, verb: string): Promise<boolean> {
  const options: [string, boolean][] = [
    ["Cancel", false],
    [verb, true],
  ];
  return (await choose(session, { title, text, options })) ?? false;
}

export interface Field<T> {
  title: string;
  text?: string;
  value?: string;
  /** Tab takes the first. */
  suggest?(text: string): string[];
  /** If it throws, the person is told why, and keeps what they typed. */
  accept(text: string): Promise<T> | T;
}

export function enter<T>(session: Session, field: Field<T>, options?: Options): Promise<T | undefined> {
  return show<T>(
    session,
    ({ theme, close, attempt }) => {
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
        hints: () => [suggestions().length > 0 && ["tab", "complete"], ["enter", "confirm"], ["esc", "back"]],
        press(key, data) {
          if (key === "cancel") close();
          else if (key === "confirm") attempt(async () => close(await field.accept(input.getValue().trim())));
          else if (matchesKey(data, "tab")) input.setValue(suggestions()[0] ?? input.getValue());
          else input.handleInput(data);
        },
      };
    },
    options,
  );
}

/** For prose, which may have several lines. */
export function write<T>(session: Session, field: Pick<Field<T>, "title" | "text" | "accept">, options?: Options) {
  return show<T>(
    session,
    ({ tui, theme, close, attempt }) => {
      const borderColor = (text: string) => theme.fg("borderMuted", text);
      const editor = new Editor(tui, { borderColor, selectList: getSelectListTheme() });
      editor.focused = editor.disableSubmit = true;
      return {
        takesText: true,
        title: () => theme.bold(oneLine(field.title)),
        body(_, width, height) {
          const rows = editor.render(width);
          return [...wrapped(field.text ?? "", width).slice(0, Math.max(height - rows.length, 0)), ...rows];
        },
        hints: () => [
          ["enter", "confirm"],
          ["ctrl+j", "new line"],
          ["esc", "back"],
        ],
        press(key, data) {
          if (key === "cancel") close();
          else if (key !== "confirm" || data === "\n") editor.handleInput(data);
          else attempt(async () => close(await field.accept(editor.getExpandedText().trim())));
        },
      };
    },
    options,
  );
}

export function required(text: string): string {
  if (!text) throw new Error("Write something, or press Escape.");
  return text;
}
