/** Shows a text that has to be fetched, and fetches it again, at a bounded pace, while it changes. */

/** @import { Artifact } from "../types.d.ts" */
import { notice } from "../base/controls.js";
import { h, patch } from "../base/dom.js";
import { count, plain } from "../base/format.js";
import { Refusal } from "../data/source.js";
import { update } from "../data/state.js";
import { markdown } from "./markdown.js";

const REST_MS = 1000;
const LONGEST_TEXT = 400_000;

export class Reader {
  /** @type {{subject: string, version: unknown, isBusy: boolean} | undefined} */
  #shown;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
  }

  /** What is shown next is fetched anew, even if it is the same. */
  clear() {
    this.#shown = undefined;
    this.element.replaceChildren();
  }

  /**
   * @param {string} subject
   * @param {unknown} version
   * @param {() => Promise<HTMLElement>} fetchView
   */
  async show(subject, version, fetchView) {
    const { element } = this;
    const isNew = this.#shown?.subject !== subject;
    if (!isNew && (this.#shown?.isBusy || this.#shown?.version === version)) return;
    const shown = { subject, version, isBusy: true };
    this.#shown = shown;
    if (isNew) element.replaceChildren(h("p.quiet.late", {}, "Loading…"));

    const began = performance.now();
    const view = await fetchView().catch((error) => {
      if (!(error instanceof Refusal)) throw error;
      if (error.link) shown.version = Number.NaN; // which equals none, so it is tried again
      return error.link ? undefined : notice("This cannot be shown", h("code", {}, error.code), ` ${error.message}`);
    });
    if (view && this.#shown === shown) {
      const wasAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
      patch(element, view);
      if (!isNew && wasAtEnd) element.scrollTop = element.scrollHeight;
    }
    // What is slow to make is asked for less often, so that a page takes only a share of the daemon.
    const rest = Math.max(REST_MS, 4 * (performance.now() - began));
    setTimeout(() => {
      shown.isBusy = false;
      update();
    }, rest);
  }
}

/**
 * Of a very long text, the beginning and the end.
 * @param {Artifact} artifact
 */
export function artifactView({ text: printed, format }) {
  const text = plain(printed);
  if (!text.trim()) return h("p.quiet", {}, "Nothing.");
  const excess = text.length - LONGEST_TEXT;
  if (excess <= 0) return format === "md" ? markdown(text) : h("pre.plain", {}, text);
  const gap = h("span.gap", {}, `${count(excess, "character")} are left out here. piewfctl dump writes them all.`);
  return h("pre.plain", {}, text.slice(0, LONGEST_TEXT / 2), gap, text.slice(-LONGEST_TEXT / 2));
}
