// Races, a shared array, agents with two turns, and commands in a worktree. Every command notes that it has begun.
const order = [];
const racers = [];
const command = (name, body) => {
  const label = `${args.tag} ${name}`;
  return shell(`echo "$LABEL" >> "$BEGUN"; ${body}`, { label, env: { LABEL: label, BEGUN: args.begun } });
};
const racer = (side, item) => {
  const task = `${args.tag} race ${side} ${item}`;
  racers.push(agent(`${task}\n@tool bash {"command": "sleep 0.05"}\n@result {"result": "${task}"}`));
  return racers.at(-1);
};

return withWorktree("work", async ({ branch }) => {
  const pairs = await pipeline("items", { a: "a", b: "b", c: "c" }, {
    race: async (item) => {
      const winner = await Promise.race([racer("left", item), racer("right", item)]);
      return { item, winner, place: order.push(winner) - 1 };
    },
    write: async ({ item, winner, place }) => {
      const written = await command(`write ${item}`, `sleep 0.05; echo ${place} > ${item}`);
      if (written.exitCode !== 0) throw new Error("The script saw a command that was killed.");
      return [winner, place];
    },
  });
  await Promise.all(racers);
  for (let step = 0; step < 10; step += 1) await command(`step ${step}`, "true");
  return { order, pairs, branch };
});
