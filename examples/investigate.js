// A lead decides for itself how to split a question, and starts a child for each part. None of them can write.
//   piewfctl run examples/investigate.js --input '{"question": "Where can user input reach a shell?"}' \
//     --budget '{"agentLaunches": {"hard": 6}}'
const task = `${args.question}

Split this question into at most five parts, and start a child for each, with tools: ["!agent"].
Then collect their results, and answer with the files and lines that they found.`;

return agent(task, { label: "lead", tools: ["!*", "agent", "read", "grep", "find", "ls"] });
