/** Sends the page's RPC calls to the daemon or, in an exported report, answers them from the embedded data. */

/** @import { Failure, Methods, Summary, Timeline } from "../types.d.ts" */
import { byId } from "../base/dom.js";

/** @typedef {{result?: any, error?: {data: Failure}}} Reply */

/** @type {{timeline: Timeline, places: Record<string, number>, responses: Reply[]} | null} */
export const REPORT = JSON.parse(byId("report").textContent ?? "null");

/** The token's key in local storage, which no other origin or port can read. */
const TOKEN_KEY = "token";

/** An RPC call that failed. */
export class RpcError extends Error {
  /**
   * @param {Failure} failure
   * @param {"lost" | "locked"} [connection] Set if the daemon is unreachable, or does not admit this browser.
   */
  constructor({ code, message }, connection) {
    super(message);
    this.code = code;
    this.connection = connection;
  }
}

/**
 * Calls a method and returns its result, or throws an `RpcError`.
 * @template {keyof Methods} Name
 * @param {Name} method
 * @param {Methods[Name][0]} params
 * @param {Pick<Summary, "cwd" | "sessionId">} [caller] Where a new run belongs.
 * @returns {Promise<Methods[Name][1]>}
 */
export async function call(method, params, caller) {
  if (REPORT) return recorded(REPORT, method, /** @type {object} */ (params));
  return post("/rpc", localStorage.getItem(TOKEN_KEY) ?? "", { method, params, ...caller });
}

/**
 * Exchanges the address's one-time ticket for a token, and stores that.
 * @param {string} ticket
 */
export async function redeem(ticket) {
  // A used ticket does no harm in a browser that has the token. Any other browser is refused at its first call.
  const token = await post("/token", ticket, {}).catch(() => {});
  if (token) localStorage.setItem(TOKEN_KEY, token);
}

/**
 * @param {string} path
 * @param {string} secret
 * @param {object} body
 */
async function post(path, secret, body) {
  const headers = { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" };
  // Under `no-referrer` a browser may call its own origin "null", which the daemon refuses.
  const sent = fetch(path, { method: "POST", headers, body: JSON.stringify(body), referrerPolicy: "same-origin" });
  /** @type {Reply | undefined} */
  const reply = await sent.then((response) => response.json()).catch(() => {});
  if (!reply) throw new RpcError({ code: "DAEMON_UNAVAILABLE", message: "The daemon does not answer." }, "lost");
  if (!reply.error) return reply.result;
  const { status } = await sent;
  throw new RpcError(reply.error.data, status === 401 ? "locked" : status === 503 ? "lost" : undefined);
}

/**
 * Looks up a call's response in the report.
 * @param {NonNullable<typeof REPORT>} report
 * @param {string} method
 * @param {{kind?: string, path?: string, node?: string}} params
 */
function recorded(report, method, { kind, path, node }) {
  if (method === "trajectory.timeline") return report.timeline;
  const reply = report.responses[report.places[`${kind ?? method.split(".").at(-1)} ${path ?? node ?? ""}`] ?? -1];
  if (reply?.result) return reply.result;
  throw new RpcError(reply?.error?.data ?? { code: "INVALID_STATE", message: "That is not included in this report." });
}

/** @type {{ended: string[], inactive: string[]}} The daemon writes these into the document. */
const STATES = JSON.parse(byId("states").textContent ?? "");

/** @param {string} state The state of a run or an operation. */
export function hasEnded(state) {
  return STATES.ended.includes(state);
}

/** @param {string} state */
export function isInactive(state) {
  return STATES.inactive.includes(state);
}
