// Sorts reports with a schema, and plans a fix for each bug. No report waits for another.
//   piewfctl run examples/triage.js --input '{"a": "It crashes on an empty file", "b": "Add a dark theme"}'
const outputSchema = {
  type: "object",
  properties: { kind: { enum: ["bug", "feature", "question"] }, reason: { type: "string" } },
  required: ["kind", "reason"],
  additionalProperties: false,
};

return pipeline("triage", args, {
  classify: (report) => agent(`Classify this report:\n\n${report}`, { label: "classify", outputSchema, tools: ["!*"] }),
  plan: async (verdict) => {
    if (verdict.kind !== "bug") return verdict;
    const plan = await agent(`Plan a fix for this bug: ${verdict.reason}`, { tools: ["!*", "read", "grep"] });
    return { ...verdict, plan };
  },
});
