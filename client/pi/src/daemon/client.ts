/** The client of the daemon. It finds or starts the daemon, reconnects after a restart, and resends requests. */

import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { createConnection, type Socket } from "node:net";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { abortable } from "../abortable.ts";
import { type Attend, type Failure, type Methods, PROTOCOL, VERSION } from "../protocol.ts";
import { daemonUnavailable, messageOf, WorkflowError } from "./errors.ts";

/** Methods that get an idempotency key, which makes them safe to send twice. */
const WITH_IDEMPOTENCY_KEY = new Set<keyof Methods>(["workflow", "retry", "land", "subagent.run", "subagent.retry"]);
/** Methods that, if sent twice, would act twice or misreport what the first request did. */
const NOT_REPEATABLE = new Set<keyof Methods>(["resume", "respond", "steer", "restart", "delete", "action.run"]);

const MAX_DISCONNECTS = 20;
const HEALTHY_MS = 5000; // A connection that lasted this long resets the count of disconnects.
const FIRST_DELAY_MS = 200;
const IDLE_DELAY_MS = 2000;
const MAX_DELAY_MS = 30_000;

interface ClientOptions {
  readonly attend: Attend;
  readonly signal: AbortSignal;
  onNotification(method: string, params: unknown): void;
  onLost(): void;
  /** Whether to restart a daemon that has exited. When no run needs it, the user may have stopped it on purpose. */
  needsDaemon(): boolean;
}

export class DaemonClient {
  readonly #options: ClientOptions;
  #connection: Connection | undefined;
  #opening: Promise<void> | undefined;
  #isReconnecting = false;

  constructor(options: ClientOptions) {
    this.#options = options;
    options.signal.addEventListener("abort", () => this.#connection?.close());
  }

  /** Connects, to receive notifications. Without a store there are none, so the first request starts the daemon. */
  async connectIfStoreExists(): Promise<void> {
    if (existsSync(storeHome())) await this.#connected().catch(() => {}); // The first request reports the error.
  }

  /** Sends a request and returns its result. After a disconnect it sends the request again, if that is safe. */
  async call<M extends keyof Methods>(method: M, input: Methods[M][0], signal?: AbortSignal): Promise<Methods[M][1]> {
    const params = WITH_IDEMPOTENCY_KEY.has(method) ? { idempotencyKey: randomUUID(), ...input } : input;
    const cancelled = signal ? AbortSignal.any([signal, this.#options.signal]) : this.#options.signal;
    for (let disconnects = 0; disconnects < MAX_DISCONNECTS; ) {
      cancelled.throwIfAborted();
      const startedAt = performance.now();
      let wasSent = false;
      try {
        const connection = this.#current ?? (await abortable(cancelled, this.#connected()));
        wasSent = true;
        return await abortable(cancelled, connection.request(method, params));
      } catch (error) {
        if (!(error instanceof ConnectionClosed)) throw error;
        if (wasSent && NOT_REPEATABLE.has(method)) {
          throw daemonUnavailable(
            "The daemon restarted before it answered. See whether this took effect before repeating it.",
          );
        }
        disconnects = performance.now() - startedAt < HEALTHY_MS ? disconnects + 1 : 0;
      }
    }
    throw daemonUnavailable("The daemon keeps hanging up. See its journal, or daemon.log in PIEWF_HOME.");
  }

  get #current(): Connection | undefined {
    return this.#connection?.isOpen ? this.#connection : undefined;
  }

  async #connected(): Promise<Connection> {
    if (!this.#isReconnecting) this.#reconnectForever().catch(() => {}); // It rejects when the session ends.
    while (!this.#current) await this.#open(true);
    return this.#current;
  }

  #open(mayStart: boolean): Promise<void> {
    this.#opening ??= this.#handshake(mayStart).finally(() => {
      this.#opening = undefined;
    });
    return this.#opening;
  }

  async #handshake(mayStart: boolean): Promise<void> {
    const { attend, signal, onNotification, onLost } = this.#options;
    const socket = (await connectIfRunning()) ?? (mayStart ? await startDaemon(signal) : undefined);
    if (!socket) return;
    const connection = new Connection(socket, onNotification);
    try {
      await abortable(signal, connection.request("hello", { protocol: PROTOCOL, version: VERSION }));
      await abortable(signal, connection.request("session.attend", attend));
      this.#connection = connection;
      void connection.closed.then(() => this.#current || onLost());
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  /** Reconnects whenever the connection closes, with exponential backoff, until the session ends. */
  async #reconnectForever(): Promise<never> {
    this.#isReconnecting = true;
    const { signal, needsDaemon } = this.#options;
    for (let delay = FIRST_DELAY_MS; ; ) {
      await sleep(delay, undefined, { signal, ref: false });
      if (!this.#current) await this.#open(needsDaemon()).catch(() => {});
      const startedAt = performance.now();
      await this.#current?.closed;
      const wasHealthy = performance.now() - startedAt >= HEALTHY_MS;
      delay = wasHealthy ? FIRST_DELAY_MS : Math.min(2 * delay, needsDaemon() ? MAX_DELAY_MS : IDLE_DELAY_MS);
    }
  }
}

/** Returns the folder in which the daemon stores runs. */
function storeHome(): string {
  return resolve((process.env.PIEWF_HOME || "~/.pi/workflows").replace(/^~(?=\/|$)/, homedir));
}

/** Connects to the daemon, or returns `undefined` if none is running. */
async function connectIfRunning(): Promise<Socket | undefined> {
  try {
    const { pid, socket } = JSON.parse(await readFile(join(storeHome(), "daemon.lock"), "utf8"));
    process.kill(pid, 0); // Under systemd the socket outlives the daemon, and connecting would start one.
    return await connect(socket);
  } catch {
    return undefined;
  }
}

/** Starts the daemon and connects to it. Throws `DAEMON_UNAVAILABLE` with advice if that fails. */
async function startDaemon(signal: AbortSignal): Promise<Socket> {
  const [program = "", ...rest] = await piewfctlCommand();
  try {
    // Run it outside the project, because `python -m` imports from the current folder.
    const options = { signal, cwd: "/", env: { ...process.env, PIEWF_HOME: storeHome() } };
    const { stdout } = await promisify(execFile)(program, [...rest, "daemon", "status", "--json"], options);
    return await connect(JSON.parse(stdout).socket);
  } catch (error) {
    const { code, syscall, stderr } = error as NodeJS.ErrnoException & { stderr?: string };
    if (code === "ENOENT" && syscall?.startsWith("spawn")) {
      throw daemonUnavailable(
        `The workflow daemon is not running, and there is no ${program} to start it with. ` +
          "Install piewfd, run `piewfctl pi install`, and try again.",
      );
    }
    const cause = stderr?.trim().split("\n").at(-1)?.replace("DAEMON_UNAVAILABLE: ", "") || messageOf(error);
    throw daemonUnavailable(
      `${cause}\nRun \`piewfctl daemon start\` in a terminal, fix what it reports, and try again.`,
    );
  }
}

/** Returns the `piewfctl` command that installed this package, which may not be on Pi's PATH. */
async function piewfctlCommand(): Promise<string[]> {
  try {
    return [...JSON.parse(await readFile(join(getAgentDir(), "piewf", "install.json"), "utf8")).command];
  } catch {
    return ["piewfctl"];
  }
}

async function connect(path: string): Promise<Socket> {
  // Requests carry this process's environment, which must not reach another user.
  if ((await stat(path)).uid !== process.getuid?.()) throw new Error(`${path} is another user's socket.`);
  const socket = createConnection(path);
  await once(socket, "connect");
  return socket;
}

type Incoming = { id?: number; result?: unknown; error?: { data: Failure }; method?: string; params?: unknown };

/** The connection closed before the daemon responded. */
export class ConnectionClosed extends Error {}

/** One JSON-RPC connection to the daemon. `DaemonClient` replaces it when it closes. */
export class Connection {
  readonly closed: Promise<void>;
  readonly #socket: Socket;
  readonly #pending = new Map<number, PromiseWithResolvers<unknown>>();
  readonly #welcomed = Promise.withResolvers<null>();
  #lastId = 0;
  #activeRequests = 0;

  constructor(socket: Socket, onNotification: (method: string, params: unknown) => void) {
    this.#socket = socket.setEncoding("utf8").unref();
    socket.on("error", () => {}); // A `close` event always follows.
    socket.on(
      "data",
      lineSplitter((line) => {
        const message: Incoming = JSON.parse(line);
        if (message.method === "session.welcome") this.#welcomed.resolve(null);
        if (message.method) onNotification(message.method, message.params);
        else this.#handleResponse(message);
      }),
    );
    this.closed = new Promise((resolve) =>
      socket.once("close", () => {
        resolve();
        for (const { reject } of this.#pending.values()) reject(new ConnectionClosed());
      }),
    );
  }

  get isOpen(): boolean {
    return this.#socket.writable;
  }

  /** Sends a request and returns its result. The socket keeps the process alive only while a request is pending. */
  async request<M extends keyof Methods>(method: M, params: Methods[M][0]): Promise<Methods[M][1]> {
    if (this.#activeRequests++ === 0) this.#socket.ref();
    try {
      const response = this.#send(method, params);
      if (method !== "session.attend") return (await response) as Methods[M][1];
      // It responds only when it ends, which closes the connection, so the welcome stands for its result.
      return (await Promise.race([response.finally(() => this.close()), this.#welcomed.promise])) as Methods[M][1];
    } finally {
      if (--this.#activeRequests === 0) this.#socket.unref();
    }
  }

  /** Closes the socket once all that was written has been sent. */
  close(): void {
    this.#socket.unref().destroySoon();
  }

  async #send(method: string, params: object): Promise<unknown> {
    if (!this.isOpen) throw new ConnectionClosed();
    const [id, response] = [++this.#lastId, Promise.withResolvers<unknown>()];
    this.#socket.write(encodeLine({ jsonrpc: "2.0", id, method, params }));
    this.#pending.set(id, response);
    return response.promise;
  }

  #handleResponse({ id, result, error }: Incoming): void {
    // The daemon rejects an oversized line without an ID, so every pending request gets that error.
    for (const each of id ? [id] : [...this.#pending.keys()]) {
      const response = this.#pending.get(each);
      this.#pending.delete(each);
      if (error) response?.reject(new WorkflowError(error.data));
      else response?.resolve(result);
    }
  }
}

/** Encodes a message, replacing lone surrogates, which the daemon rejects. `JSON.stringify` escapes only lone ones. */
function encodeLine(message: object): string {
  const json = JSON.stringify(message);
  return `${json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped === "\\\\" ? escaped : "\ufffd"))}\n`;
}

/** Splits a stream at line feeds. `readline` would also split at U+2028, which JSON does not escape. */
function lineSplitter(onLine: (line: string) => void): (chunk: string) => void {
  let partial = "";
  return (chunk) => {
    const [first, ...rest] = chunk.split("\n");
    partial += first;
    for (const piece of rest) {
      onLine(partial);
      partial = piece;
    }
  };
}
