// Drive a lent mower with nothing but capnp-es and the `.capnp` files, here or over TLS.
//
//   (cd examples/javascript && npm install && npm run build)
//   fence lend mower --rule 'within(10)' | node examples/javascript/client.js

import { createHash } from "node:crypto";
import { once } from "node:events";
import net from "node:net";
import { text } from "node:stream/consumers";
import tls from "node:tls";

import { Conn, Message } from "capnp-es";
import { Message as RpcMessage } from "capnp-es/capnp/rpc";

import { Mower } from "./build/mower.js";
import { Vat } from "./build/vat.js";

const WEBKEY = /^capnp:\/\/(?:insecure@(?<path>.+)|sha-256:(?<pin>[\w-]{43})@\[?(?<host>.+?)\]?:(?<port>\d+))\/(?<token>[^/]+)$/;

async function connect({ path, pin, host, port }) {
  if (path) return net.connect(decodeURIComponent(path));
  // No authority vouches for the certificate. The pin does, before anything is sent.
  const socket = tls.connect({ host, port, minVersion: "TLSv1.3", rejectUnauthorized: false });
  await once(socket, "secureConnect");
  const spki = socket.getPeerX509Certificate().publicKey.export({ type: "spki", format: "der" });
  if (createHash("sha256").update(spki).digest("base64url") !== pin) {
    throw new Error("the vat's TLS key does not match the pin, so the token was not sent");
  }
  return socket.setNoDelay();
}

/** The bytes in the first message, which starts with a table of its segments' sizes. */
function sizeOfFirst(bytes) {
  const segments = bytes.length < 4 ? Infinity : bytes.readUInt32LE(0) + 1;
  let size = 8 * Math.floor(segments / 2) + 8;
  if (bytes.length < size) return Infinity;
  for (let index = 1; index <= segments; index++) size += 8 * bytes.readUInt32LE(4 * index);
  return size;
}

async function* messagesFrom(socket) {
  let bytes = Buffer.alloc(0);
  for await (const chunk of socket) {
    bytes = Buffer.concat([bytes, chunk]);
    for (let size; (size = sizeOfFirst(bytes)) <= bytes.length; bytes = bytes.subarray(size)) {
      yield new Message(new Uint8Array(bytes.subarray(0, size)).buffer, false).getRoot(RpcMessage);
    }
  }
  throw new Error("the connection to the vat was lost");
}

/** capnp-es leaves the transport to its user. */
function rpcOver(socket) {
  const messages = messagesFrom(socket);
  return new Conn({
    sendMessage: (message) => socket.write(new Uint8Array(message.segment.message.toArrayBuffer())),
    recvMessage: async () => (await messages.next()).value,
    close: () => socket.destroy(),
  });
}

function fail({ message }) {
  // A refusal or a failure is a JSON object, after the library's own words.
  const brace = message.indexOf("{");
  if (brace < 0) console.error(message);
  else console.log(message.slice(brace));
  process.exit(1);
}

async function main() {
  const key = WEBKEY.exec((await text(process.stdin)).trim())?.groups;
  if (!key) throw new Error("give a webkey on standard input");
  const connection = rpcOver(await connect(key));
  connection.onError = fail;

  // Nothing is awaited until the end, so these five calls take one round trip.
  const restored = connection.bootstrap(Vat).restore((params) => (params.token = key.token));
  // `cap` has no particular interface, and so no getter. It is the first pointer of the results.
  const mower = new Mower.Client(restored.pipeline.getPipeline(Mower, 0).client());
  const answer = mower.start().getMower().push().getMower().push().getMower().where();
  const { pose } = await answer.promise();
  console.log(JSON.stringify({ x: pose.x, y: pose.y }));
  process.exit(0);
}

// The first link to fail fails the rest, and nobody awaits that one.
process.on("unhandledRejection", fail);
await main().catch(fail);
