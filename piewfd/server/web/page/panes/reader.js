/** Fetches a run's long texts, and renders transcripts and output. */

/** @import { Artifact } from "../types.d.ts" */
import { notice } from "../base/controls.js";
import { h, patch } from "../base/dom.js";
import { count } from "../base/formats.mjs";
import { plain } from "../base/text.js";
import { RpcError } from "../data/source.js";
import { update } from "../data/state.js";

const REST_MS = 1000;
const LONGEST_TEXT = 400_000;

/** Fills an element with a fetched text, and fetches it again, at a limited rate, when its version changes. */
export class Reader {
  /** @type {{subject: string, version: unknown, isBusy: boolean} | undefined} */
  #shown;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
  }

  /** Empties the element. The next `show` fetches again, even for the same subject. */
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
    if (isNew) element.replaceChildren(h("p.quiet.late", "Loading…"));

    const began = performance.now();
    const view = await fetchView().catch((error) => {
      if (!(error instanceof RpcError)) throw error;
      if (!error.connection) return notice("This cannot be shown", h("code", error.code), ` ${error.message}`);
      shown.version = Number.NaN; // NaN equals no version, so it is fetched again
      return undefined;
    });
    if (view && this.#shown === shown) {
      const wasAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
      patch(element, view);
      if (!isNew && wasAtEnd) element.scrollTop = element.scrollHeight;
    }
    // A slow fetch is repeated less often, so that a page takes only a share of the daemon's time.
    const rest = Math.max(REST_MS, 4 * (performance.now() - began));
    setTimeout(() => {
      shown.isBusy = false;
      update();
    }, rest);
  }
}

/**
 * Renders an artifact. Of a very long one it shows only the beginning and the end.
 * @param {Artifact} artifact
 */
export function artifactView({ text: printed, elements }) {
  if (elements) return h("div.prose", elements.map(markdownNode));
  const text = plain(printed);
  if (!text.trim()) return h("p.quiet", "This is empty.");
  const excess = text.length - LONGEST_TEXT;
  if (excess <= 0) return h("pre.plain", text);
  const gap = h("span.gap", `${count(excess, "character")} are left out here. piewfctl dump writes them all.`);
  return h("pre.plain", text.slice(0, LONGEST_TEXT / 2), gap, text.slice(-LONGEST_TEXT / 2));
}

/**
 * Builds a node of the Markdown that the daemon has rendered.
 * @param {any} element A string, or `[tag, attributes, ...elements]`.
 * @returns {HTMLElement | string}
 */
function markdownNode(element) {
  if (typeof element === "string") return plain(element);
  const [tag, attributes, ...children] = element;
  const link = tag === "a" && { title: attributes.href, target: "_blank", rel: "noreferrer" };
  return h(tag, { ...attributes, ...link }, children.map(markdownNode));
}
