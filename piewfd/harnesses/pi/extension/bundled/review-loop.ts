/** `reviewLoop({ task })`: a developer and a reviewer take turns, until the review passes. */

import type { WorkflowExtension, WorkflowFunction } from "pi-extensible-workflows";

type Review = { pass: boolean; findings: string[] };

const ROUNDS = 5;

/** The roles that it uses, which a launch checks before the first of them is paid for. */
export const CAST = ["developer", "reviewer"];

const REVIEW = {
  type: "object",
  properties: { pass: { type: "boolean" }, findings: { type: "array", items: { type: "string" } } },
  required: ["pass", "findings"],
  additionalProperties: false,
};

const run: WorkflowFunction["run"] = async ({ task, maxIterations = ROUNDS }, { agent }) => {
  let findings: string[] = [];
  for (let iterations = 1; ; iterations++) {
    const earlier = findings.length > 0 ? [`The last review found:\n- ${findings.join("\n- ")}`] : [];
    const devResult = await agent([task, ...earlier].join("\n\n"), { role: "developer", label: "developer" });
    const request = [
      "Review the work that was done for the task below. Pass it only if nothing must change.",
      `The task:\n${task}`,
      ...earlier,
      `The developer reports:\n${devResult}`,
    ];
    const review: Review = await agent(request.join("\n\n"), {
      role: "reviewer",
      label: "reviewer",
      outputSchema: REVIEW,
    });
    if (review.pass || iterations >= maxIterations) return { pass: review.pass, iterations, devResult, review };
    findings = review.findings;
  }
};

export const reviewLoop: WorkflowExtension = {
  version: "1.0.0",
  headline: "Develop and review",
  functions: {
    reviewLoop: {
      description: "Has a developer agent do a task and a reviewer agent judge it, until the review passes.",
      input: {
        type: "object",
        properties: {
          task: { type: "string", minLength: 1, description: "What is to be done" },
          maxIterations: { type: "integer", minimum: 1, default: ROUNDS, description: "The most rounds to try" },
        },
        required: ["task"],
        additionalProperties: false,
      },
      output: {
        type: "object",
        properties: {
          pass: { type: "boolean" },
          iterations: { type: "integer" },
          devResult: { type: "string" },
          review: REVIEW,
        },
        required: ["pass", "iterations", "devResult", "review"],
      },
      run,
    },
  },
};
