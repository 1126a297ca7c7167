// The npm SDK's client searches, loads and calls, and prints what it saw.
// Arguments: the node_modules folder, then a URL and a token, or a command.
import { createRequire } from "node:module";

const [modules, target, ...rest] = process.argv.slice(2);
const sdk = (name) => createRequire(`${modules}/`)(`@modelcontextprotocol/sdk/${name}.js`);
const types = sdk("types");

const transport = target.startsWith("http")
  ? new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(target), {
      requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } },
    })
  : new (sdk("client/stdio").StdioClientTransport)({ command: target, args: rest });
const client = new (sdk("client/index").Client)(
  { name: "test", version: "1" },
  { capabilities: { elicitation: {} } },
);
const seen = { questions: [], errors: [] };
client.onerror = (error) => seen.errors.push(String(error));
client.setRequestHandler(types.ElicitRequestSchema, ({ params }) => {
  seen.questions.push(params.message);
  return { action: "accept", content: {} };
});
const changed = new Promise((resolve) =>
  client.setNotificationHandler(types.ToolListChangedNotificationSchema, resolve),
);
const names = async () => (await client.listTools()).tools.map((tool) => tool.name);
const call = async (name, args) => (await client.callTool({ name, arguments: args })).content[0].text;

await client.connect(transport);
seen.before = await names();
await call("tool_search", { query: "sum of two numbers" });
await changed;
seen.after = await names();
seen.sum = await call("everything__get-sum", { a: 2, b: 3 });
seen.shout = await call("tool_call", { name: "shout", arguments: { text: "hi" } });
console.log(JSON.stringify(seen));
await client.close();
