// The TypeScript SDK's client. It reads a request from each line, and writes what came of it.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [packages, place] = [process.argv[2], JSON.parse(process.argv[3])];
const sdk = (path) => createRequire(`${packages}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const client = new (sdk("client/index").Client)({ name: "test", version: "1" });
await client.connect(
  place.url
    ? new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(place.url), { requestInit: place })
    : new (sdk("client/stdio").StdioClientTransport)({ ...place, env: process.env }),
);
// `onprogress` misses a report that is read together with its answer.
let progress = [];
client.setNotificationHandler(sdk("types").ProgressNotificationSchema, ({ params }) => progress.push(params.progress));
for await (const line of createInterface({ input: process.stdin })) {
  const [method, params] = JSON.parse(line);
  progress = [];
  const result = await client[method]({ ...params, _meta: { progressToken: "p" } }).catch(() => null);
  console.log(JSON.stringify([result, progress]));
}
await client.close();
