/** Pi lists an extension under the name of its entry's folder. */

export { default } from "../src/index.ts";
