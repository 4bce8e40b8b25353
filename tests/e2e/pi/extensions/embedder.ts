/** A program that embeds Pi: it sends one prompt, disposes of the session, and lives until its input ends. */

import { once } from "node:events";

const [sdk = "", prompt = ""] = process.argv.slice(2);
const { createAgentSession }: typeof import("@earendil-works/pi-coding-agent") = await import(sdk);
const { session } = await createAgentSession();
await session.bindExtensions({ mode: "print" });
await session.prompt(prompt);
session.dispose();
console.log("disposed");
await once(process.stdin.resume(), "end");
