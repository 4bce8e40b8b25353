/** Places in lists that may be longer than the screen. Only what is in view is ever drawn. */

import type { Key } from "./screen.ts";

function stride(key: Key | undefined, page: number): number {
  const strides: Partial<Record<Key, number>> = {
    up: -1,
    down: 1,
    pageUp: -page,
    pageDown: page,
    first: -Infinity,
    last: Infinity,
  };
  return (key && strides[key]) ?? 0;
}

function clamp(value: number, least: number, most: number): number {
  return Math.max(Math.min(value, most), least);
}

/** The selected item. It stays selected while others come, go and change places. */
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

  /** Such as `12/2000`, if not all is in view. */
  get place(): string {
    return this.#items.length > this.#height ? `${this.#index + 1}/${this.#items.length}` : "";
  }

  select(id: string): void {
    const index = this.#items.findIndex((item) => this.#identify(item) === id);
    if (index >= 0) this.#index = index;
  }

  move(key: Key | undefined): void {
    this.#index = clamp(this.#index + stride(key, this.#height), 0, this.#items.length - 1);
  }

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

/** A window on lines of text. One that `follows` keeps to the end as the text grows, until it is scrolled back. */
export class Window {
  readonly #follows: boolean;
  #top: number;
  #height = 1;
  #length = 0;

  constructor(follows = false) {
    this.#follows = follows;
    this.#top = follows ? Infinity : 0;
  }

  get place(): string {
    const top = this.#first;
    return this.#length > this.#height ? `${top + 1}–${top + this.#height}/${this.#length}` : "";
  }

  get #first(): number {
    return clamp(this.#top, 0, this.#length - this.#height);
  }

  move(key: Key | undefined): void {
    this.#top = Math.max(this.#first + stride(key, this.#height), 0);
    if (this.#follows && this.#top >= this.#length - this.#height) this.#top = Infinity;
  }

  view(lines: string[], height: number): string[] {
    [this.#length, this.#height] = [lines.length, height];
    return lines.slice(this.#first, this.#first + height);
  }
}
