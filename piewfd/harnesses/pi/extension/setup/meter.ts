/** All that an attempt has cost, over every session that it has had. */

import type { WorkflowAgentSession } from "pi-extensible-workflows";
import type { Accounting } from "../wire.ts";
import type { Local } from "./local.ts";

const FIELDS = ["input", "output", "cacheRead", "cacheWrite", "cost", "reasoning"] as const;

export class Meter {
  readonly #logged: Partial<Accounting>;
  #first: Partial<Accounting> | undefined;
  #latest: Partial<Accounting> = {};

  constructor(logged: Partial<Accounting> = {}) {
    this.#logged = logged;
  }

  read(session: WorkflowAgentSession): void {
    const { tokens, cost } = session.getSessionStats();
    this.#latest = { ...tokens, cost };
    this.#first ??= this.#latest;
  }

  /** A session that begins below what is logged is a new one, and adds to it. No wrapper can hide a local one's cost. */
  total(local: Local | undefined): Accounting {
    const own = local?.conversation.spent;
    const sums = FIELDS.map((field) => {
      const of = (spent: Partial<Accounting> = {}) => (Number.isFinite(spent[field]) ? Number(spent[field]) : 0);
      const earlier = Math.max(of(this.#logged) - Math.max(of(this.#first), of(local?.spentAtFirst)), 0);
      const sum = earlier + Math.max(of(this.#latest), of(own), 0);
      return [field, field === "cost" ? Number(sum.toFixed(12)) : Math.round(sum)];
    });
    return Object.fromEntries(sums);
  }
}
