// A writer and a critic take turns. Each is a handle, so each remembers all that it has said and been told.
//   piewfctl run examples/revise.js --input '{"task": "Explain what this project does, in one paragraph"}'
const tools = ["!*", "read", "grep", "find"];
const writer = agent.create({ name: "writer", tools });
const critic = agent.create({ name: "critic", tools });
const outputSchema = {
  type: "object",
  properties: { objections: { type: "array", items: { type: "string" } } },
  required: ["objections"],
};

let draft = await writer.send(args.task);
let question = `A writer was given this task: ${args.task}\n\nList what must change in the draft, if anything.`;
for (let revisions = 0; ; revisions += 1) {
  const { objections } = await critic.send(`${question}\n\n${draft}`, { outputSchema });
  if (objections.length === 0 || revisions === 3) return { draft, revisions, objections };
  draft = await writer.send(`Revise your draft:\n- ${objections.join("\n- ")}`);
  question = "Here is the next draft. Which of your objections still stand?";
}
