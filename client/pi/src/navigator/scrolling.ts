/** Tracks the selection and scroll position in lists and texts that may be longer than the screen. */

import type { Key } from "./screen.ts";

function stepFor(key: Key | undefined, page: number): number {
  const steps: Partial<Record<Key, number>> = {
    up: -1,
    down: 1,
    pageUp: -page,
    pageDown: page,
    first: -Infinity,
    last: Infinity,
  };
  return (key && steps[key]) ?? 0;
}

function clamp(value: number, min: number, max: number): number {
  return Math.max(Math.min(value, max), min);
}

/** A list with one selected item, which stays selected while other items are added, removed or reordered. */
export class Cursor<T> {
  readonly #identify: (item: T) => string;
  #items: T[] = [];
  #index = 0;
  #top = 0;
  #height = 1;

  constructor(identify: (item: T) => string) {
    this.#identify = identify;
  }

  get items(): T[] {
    return this.#items;
  }

  set items(items: T[]) {
    const before = this.item;
    this.#items = items;
    this.#index = clamp(this.#index, 0, items.length - 1);
    if (before !== undefined) this.select(this.#identify(before));
  }

  get item(): T | undefined {
    return this.#items[this.#index];
  }

  /** The position, such as `12/2000`, or an empty string if the whole list is visible. */
  get position(): string {
    return this.#items.length > this.#height ? `${this.#index + 1}/${this.#items.length}` : "";
  }

  select(id: string): void {
    const index = this.#items.findIndex((item) => this.#identify(item) === id);
    if (index >= 0) this.#index = index;
  }

  move(key: Key | undefined): void {
    this.#index = clamp(this.#index + stepFor(key, this.#height), 0, this.#items.length - 1);
  }

  /** Scrolls to keep the selection visible, and draws only the visible items. */
  view(height: number, draw: (item: T, selected: boolean) => string): string[] {
    const margin = height > 6 ? 2 : 0;
    this.#height = height;
    this.#top = clamp(this.#top, this.#index + margin - height + 1, this.#index - margin);
    this.#top = clamp(this.#top, 0, this.#items.length - height);
    return this.#items
      .slice(this.#top, this.#top + height)
      .map((item, row) => draw(item, this.#top + row === this.#index));
  }
}

/** The visible part of a text. With `follows`, it stays at the end as the text grows, until the user scrolls back. */
export class Viewport {
  readonly #follows: boolean;
  #top: number;
  #height = 1;
  #length = 0;

  constructor(follows = false) {
    this.#follows = follows;
    this.#top = follows ? Infinity : 0;
  }

  get position(): string {
    const top = this.first;
    return this.#length > this.#height ? `${top + 1}–${top + this.#height}/${this.#length}` : "";
  }

  /** The index of the first visible line. */
  get first(): number {
    return clamp(this.#top, 0, this.#length - this.#height);
  }

  move(key: Key | undefined): void {
    this.scrollTo(this.first + stepFor(key, this.#height));
  }

  scrollTo(line: number): void {
    this.#top = Math.max(line, 0);
    if (this.#follows && this.#top >= this.#length - this.#height) this.#top = Infinity;
  }

  view(lines: string[], height: number): string[] {
    [this.#length, this.#height] = [lines.length, height];
    return lines.slice(this.first, this.first + height);
  }
}
