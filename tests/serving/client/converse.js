// Holds a conversation through AG-UI's own client, which throws at an event out of order.
// node converse.js URL STEPS prints, as JSON, what the client saw and held after each step.
import { HttpAgent } from "@ag-ui/client";

const [url, steps] = process.argv.slice(2);
const agent = new HttpAgent({ url, threadId: "trip", headers: { "X-User": "ada" } });
const seen = [];

for (const [index, step] of JSON.parse(steps).entries()) {
  const events = [];
  if (step.say) agent.addMessage({ id: `m${index}`, role: "user", content: step.say });
  const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...step.answer }));
  await agent.runAgent(resume.length ? { resume } : {}, {
    onEvent: ({ event }) => void events.push(event),
    onMessagesChanged: ({ messages }) => {
      if (step.dropAt && messages.at(-1).content?.includes(step.dropAt)) agent.abortRun();
    },
  });
  const { messages, state, pendingInterrupts } = agent;
  seen.push(structuredClone({ events, messages, state, pendingInterrupts }));
}
console.log(JSON.stringify(seen));
