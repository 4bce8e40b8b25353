/// <reference lib="dom" />

export type * from "../../../../client/pi/src/protocol.ts";
