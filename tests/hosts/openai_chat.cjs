// Streams the answer to each argument in one conversation, and prints the answers as JSON.
const { OpenAI } = require("openai");

async function main() {
  const client = new OpenAI();
  const messages = [];
  const answers = [];
  for (const content of process.argv.slice(2)) {
    messages.push({ role: "user", content });
    const stream = client.chat.completions.stream({
      model: "claw",
      messages,
      stream_options: { include_usage: true },
    });
    const { choices, usage } = await stream.finalChatCompletion();
    messages.push(choices[0].message);
    answers.push([choices[0].message.content, usage.total_tokens]);
  }
  console.log(JSON.stringify(answers));
}

main();
