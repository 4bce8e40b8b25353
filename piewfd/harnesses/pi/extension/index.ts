/**
 * The entry point of an agent host: the Pi that loads this extension connects to the daemon and serves its requests.
 *
 * That Pi's own session stays idle, and each agent gets a new one. Every exchange is closed exactly once, and the host
 * exits when its connection to the daemon closes.
 */

import { writeSync } from "node:fs";
import { connect } from "node:net";
import { type ExtensionAPI, VERSION } from "@earendil-works/pi-coding-agent";
import { listActions, runAction } from "./actions.ts";
import { converse } from "./conversation/conversation.ts";
import { identifyAccount } from "./conversation/provider.ts";
import { Exchange, Failure, messageOf } from "./exchange.ts";
import { catchUncaughtErrors } from "./extension-errors.ts";
import { invoke } from "./functions.ts";
import { checkPiInternals } from "./pi-internals.ts";
import { prepare, resolveLaunchSettings } from "./preparation.ts";
import { discover } from "./project/discover.ts";
import { loadRegistry, pinProject } from "./project/project.ts";
import { countRequest, publishRunningCode, runForExchange, runLoading, throwIfRevoked } from "./running-code.ts";
import { runAttempt } from "./setup/attempt.ts";
import { inspect } from "./setup/inspection.ts";
import {
  type FinalResponse,
  frame,
  frameWithinLimits,
  type HostRequest,
  type HostResponse,
  lineSplitter,
  type OpeningRequest,
  type RequestEnvelope,
} from "./wire.ts";

type Handler<Opened> = (request: Opened, exchange: Exchange) => Promise<FinalResponse>;

/** The exit status by which `process.py` knows that the last line of stderr says why this Pi cannot be used. */
const INCOMPATIBLE_STATUS = 78;
const TOO_LARGE =
  "An extension or a model gave a value that is too large or too deep. Keep it in a file, and pass its path.";

const PONG = { type: "done", value: null } as const;

const HANDLERS: { [Type in OpeningRequest["type"]]: Handler<Extract<OpeningRequest, { type: Type }>> } = {
  discover: (request, exchange) => exchange.waitFor(runLoading(() => discover(request))),
  loadRegistry: (request, exchange) => exchange.waitFor(loadRegistry(request.project)),
  pin: pinProject,
  resolveSettings: resolveLaunchSettings,
  prepare,
  getAccount: identifyAccount,
  invoke,
  runAgent: (request, exchange) =>
    request.call ? runAttempt(request, request.call, exchange) : converse(request, exchange),
  inspect,
  listActions,
  runAction,
};

/** Check Pi's internals, connect to the daemon, and pass each of its messages to the exchange that it is for. */
export default async function host(pi: ExtensionAPI): Promise<void> {
  const address = process.env.PIEWF_HOST_SOCKET;
  if (!address) throw new Error("Only piewfd can load this extension.");
  const isInTerminal = process.env.PIEWF_TERMINAL_FOR !== undefined;
  delete process.env.PIEWF_HOST_SOCKET;
  delete process.env.PIEWF_TERMINAL_FOR;
  delete process.env.PIEWF_HOST_FOR; // Otherwise a run that a function launches would use this host.

  await checkPiInternals().catch((error) => {
    writeSync(process.stderr.fd, `${messageOf(error)}\n`);
    process.exit(error instanceof Failure ? INCOMPATIBLE_STATUS : 1);
  });

  const open = new Map<number, { exchange: Exchange; closed: Promise<void> }>();

  /** Abort every open exchange. This ends the agents' commands, and records in each session what was interrupted. */
  async function abortAll(): Promise<void> {
    for (const { exchange } of open.values()) exchange.receive({ type: "abort" });
    await Promise.all([...open.values()].map(({ closed }) => closed));
  }

  const shutDown = () => abortAll().finally(() => process.exit());

  function serve(address: string): void {
    catchUncaughtErrors();
    if (!isInTerminal) publishRunningCode(address.replace(/sock$/, "status"));
    const socket = connect(address).setEncoding("utf8");
    socket.write(frame({ pi: VERSION, node: process.versions.bun ? null : process.versions.node }));

    function dispatch(line: string): void {
      const { exchange: number, request }: RequestEnvelope = JSON.parse(line);
      countRequest();
      if (request.type === "ping") return void socket.write(frame({ exchange: number, response: PONG }));
      if (!isOpening(request)) {
        const found = open.get(number)?.exchange;
        if (found) runForExchange(number, found, () => found.receive(request));
        return;
      }
      const send = (response: HostResponse) => {
        const framed = frameWithinLimits({ exchange: number, response });
        if (framed) return void (socket.writable && socket.write(framed));
        const excess = new Failure("RPC_LIMIT_EXCEEDED", TOO_LARGE);
        if (open.has(number))
          queueMicrotask(() => exchange.halt(excess)); // Let the sender start waiting for its answer first.
        else send(excess.toFailedResponse());
      };
      const exchange = new Exchange(send);
      const closed = runForExchange(number, exchange, () => handle(request, exchange)).then((final) => {
        open.delete(number);
        exchange.close(final);
      });
      open.set(number, { exchange, closed });
    }

    socket.on("data", lineSplitter(dispatch));
    socket.on("error", (error) => console.error(`Lost the daemon: ${error.message}`));
    socket.on("close", shutDown);

    pi.on("session_shutdown", () => {
      // Disconnect first, so that the daemon sees a lost host and not cancelled agents.
      socket.end();
      return abortAll();
    });
  }

  if (!isInTerminal) return void pi.on("session_start", () => serve(address));
  serve(address);
  process.on("SIGTERM", shutDown);
  await new Promise(() => {}); // Never start this Pi's own interface, because the agent's uses the terminal.
}

function isOpening(request: HostRequest): request is OpeningRequest {
  return request.type in HANDLERS;
}

/** Run the handler for a request, and return the message that closes its exchange, even if it throws. */
async function handle(request: OpeningRequest, exchange: Exchange): Promise<FinalResponse> {
  try {
    throwIfRevoked();
    return await (HANDLERS[request.type] as Handler<OpeningRequest>)(request, exchange);
  } catch (error) {
    return Failure.from(error, request.type === "runAgent" ? "AGENT_FAILED" : "CONFIG_ERROR").toFailedResponse();
  }
}
