// Asks each URL on the command line with every client, and names the client in the query.
import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import tls from "node:tls";
import { text } from "node:stream/consumers";

async function get(url, options = {}) {
  const request = (url.startsWith("https") ? https : http).get(url, options);
  return text((await once(request, "response"))[0]);
}

const fetching = (url) => ["-e", `fetch("${url}").then(async (r) => console.log(await r.text()))`];

const clients = {
  "bare-child": async (url) =>
    (await text(execFile(process.execPath, fetching(url), { env: {} }).stdout)).trim(),
  "bare-child-sync": (url) => `${execFileSync(process.execPath, fetching(url), { env: {} })}`.trim(),
  fetch: async (url) => (await fetch(url)).text(),
  http: get,
  "no-agent": (url) =>
    get(url, {
      createConnection: ({ host, port }) =>
        (url.startsWith("https") ? tls : net).connect({ host, port }),
    }),
  "own-roots": (url) => get(url, { agent: false, ca: fs.readFileSync(process.env.OWN_ROOTS) }),
};

for (const base of process.argv.slice(2)) {
  for (const [name, ask] of Object.entries(clients)) {
    const url = `${base}/?by=${name}`;
    console.log(await ask(url), url);
  }
}

// A database's connection is the program's own.
const { port } = new URL(process.argv[2]);
const socket = net.connect({ host: "127.0.0.1", port });
await once(socket, "connect");
if (String(socket.remotePort) !== port) throw new Error("a plain socket took the tunnel");
socket.destroy();
