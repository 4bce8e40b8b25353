// Three read-only agents review a diff, each for one thing, and a fourth merges what they found.
//   piewfctl run examples/review.js --input '{"base": "main"}'
const diff = await shell('git diff --end-of-options "$BASE"', { env: { BASE: args?.base ?? "HEAD" } });
if (diff.exitCode !== 0) throw new Error(diff.stderr);
if (!diff.stdout) return "There is nothing to review.";

const review = (concern) => () =>
  agent(prompt("Review this change for {concern}. Name files and lines.\n\n{diff}", { concern, diff: diff.stdout }), {
    label: `review ${concern}`,
    tools: ["!*", "read", "grep", "find", "ls"],
  });

phase("Review");
const reports = await parallel("review", {
  bugs: review("bugs"),
  tests: review("missing tests"),
  clarity: review("clarity"),
});

phase("Merge");
return agent(prompt("Merge these reviews into one list, worst first:\n\n{reports}", { reports }), {
  label: "merge reviews",
  tools: ["!*"],
});
