/**
 * Turns the Pi that loads it into an agent host. That Pi's own session stays idle; each agent gets one of its own.
 *
 * Every exchange is closed exactly once, and the host lives no longer than its connection to the daemon.
 */

import { connect } from "node:net";
import { type ExtensionAPI, VERSION } from "@earendil-works/pi-coding-agent";
import { act, offer } from "./actions/actions.ts";
import { converse } from "./conversation/conversation.ts";
import { identify } from "./conversation/provider.ts";
import { Exchange, Failure } from "./exchange.ts";
import { containFaults } from "./faults.ts";
import { consult } from "./preparation/consult.ts";
import { prepare } from "./preparation/prepare.ts";
import { discover } from "./project/discover.ts";
import { survey } from "./project/editions.ts";
import { keep } from "./project/runs.ts";
import { invoke } from "./registry/invocation.ts";
import { attempt } from "./setup/attempt.ts";
import { inspect } from "./setup/inspection.ts";
import {
  type Closing,
  frame,
  type Opening,
  type Order,
  type OrderEnvelope,
  type Report,
  readableFrame,
  splitter,
} from "./wire.ts";

type Work<Opened> = (order: Opened, exchange: Exchange) => Promise<Closing>;

const UNREADABLE =
  "An extension or a model gave a value that is too large or too deep. Keep it in a file, and pass its path.";

const WORK: { [Type in Opening["type"]]: Work<Extract<Opening, { type: Type }>> } = {
  discover: (order, exchange) => exchange.patiently(discover(order)),
  survey: (order, exchange) => exchange.patiently(survey(order.project)),
  keep,
  consult,
  prepare,
  identify,
  invoke,
  converse: (order, exchange) => (order.call ? attempt(order, order.call, exchange) : converse(order, exchange)),
  inspect,
  offer,
  act,
};

export default async function host(pi: ExtensionAPI): Promise<void> {
  const address = process.env.PIEWF_HOST_SOCKET;
  if (!address) throw new Error("This extension is for piewfd to load.");
  const isInTerminal = process.env.PIEWF_TERMINAL_FOR !== undefined;
  delete process.env.PIEWF_HOST_SOCKET;
  delete process.env.PIEWF_TERMINAL_FOR;
  delete process.env.PIEWF_HOST_FOR; // or a run that a function launches would have its agents here

  const open = new Map<number, { exchange: Exchange; closed: Promise<void> }>();

  /** Ends the agents' commands, and leaves sessions that say what was cut off. */
  async function abortAll(): Promise<void> {
    for (const { exchange } of open.values()) exchange.receive({ type: "abort" });
    await Promise.all([...open.values()].map(({ closed }) => closed));
  }

  const leave = () => abortAll().finally(() => process.exit());

  function serve(address: string): void {
    containFaults();
    const socket = connect(address).setEncoding("utf8");
    socket.write(frame({ pi: VERSION, node: process.versions.bun ? null : process.versions.node }));

    function dispatch({ exchange: number, order }: OrderEnvelope): void {
      if (isOpening(order)) {
        const send = (report: Report) => {
          const line = readableFrame({ exchange: number, report });
          if (line) return void (socket.writable && socket.write(line));
          const excess = new Failure("RPC_LIMIT_EXCEEDED", UNREADABLE);
          if (open.has(number))
            queueMicrotask(() => exchange.halt(excess)); // once the sender waits for its answer
          else send(excess.report());
        };
        const exchange = new Exchange(send);
        const closed = perform(order, exchange).then((closing) => {
          open.delete(number);
          exchange.close(closing);
        });
        open.set(number, { exchange, closed });
      } else {
        open.get(number)?.exchange.receive(order);
      }
    }

    socket.on(
      "data",
      splitter((line) => dispatch(JSON.parse(line))),
    );
    socket.on("error", (error) => console.error(`Lost the daemon: ${error.message}`));
    socket.on("close", leave);

    pi.on("session_shutdown", () => {
      // Hang up first: to the daemon this is a lost host, and not agents that it cancelled.
      socket.end();
      return abortAll();
    });
  }

  if (!isInTerminal) return void pi.on("session_start", () => serve(address));
  serve(address);
  process.on("SIGTERM", leave);
  await new Promise(() => {}); // this Pi never gets to its own interface, since the agent's has the terminal
}

function isOpening(order: Order): order is Opening {
  return order.type in WORK;
}

async function perform(order: Opening, exchange: Exchange): Promise<Closing> {
  try {
    return await (WORK[order.type] as Work<Opening>)(order, exchange);
  } catch (error) {
    return Failure.of(error, order.type === "converse" ? "AGENT_FAILED" : "CONFIG_ERROR").report();
  }
}
