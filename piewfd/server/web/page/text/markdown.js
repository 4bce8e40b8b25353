/** As much Markdown as makes a transcript easy to read. HTML, links and images stay the text that they are. */

import { h } from "../base/dom.js";

/** The headings that the daemon gives a transcript's messages. */
const SPEAKERS = ["## Task", "## Agent", "## Note"];

/** @param {string} text */
export function markdown(text) {
  const lines = text.split("\n");
  const blocks = [];
  let at = 0;
  const takeWhile = (/** @type {(line: string) => unknown} */ belongs) => {
    const from = at;
    while (at < lines.length && belongs(lines[at] ?? "")) at++;
    return lines.slice(from, at).join("\n");
  };
  while (at < lines.length) {
    const line = lines[at] ?? "";
    const fence = /^`{3,}(?=[^`]*$)/.exec(line)?.[0];
    if (fence) {
      at++;
      blocks.push(
        h(
          "pre",
          {},
          takeWhile((each) => each.trimEnd() !== fence),
        ),
      );
      at++;
    } else if (line.startsWith("> ")) {
      blocks.push(h("blockquote", {}, inline(takeWhile((each) => each.startsWith(">")).replace(/^> ?/gm, ""))));
    } else if (/^#{1,6} /.test(line)) {
      const heading = line.replace(/^#+ /, "");
      blocks.push(h(SPEAKERS.includes(line) ? `h3.speaker.${heading.toLowerCase()}` : "h3", {}, inline(heading)));
      at++;
    } else if (line.trim()) {
      const from = at;
      blocks.push(h("p", {}, inline(takeWhile((each) => at === from || !/^(\s*$|```|> |#{1,6} )/.test(each)))));
    } else at++;
  }
  return h("div.prose", {}, blocks);
}

/** @param {string} text */
function inline(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part.startsWith("`") ? h("code", {}, part.slice(1, -1)) : h("strong", {}, part.slice(2, -2));
  });
}
