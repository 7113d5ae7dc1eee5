// Node's own HTTP/2: `serve [PEM]` prints its port, and `ask URL PATH...` prints what it got.
const fs = require("fs");
const http2 = require("http2");
const [mode, ...given] = process.argv.slice(2);

function answer(stream, headers) {
  stream.on("error", () => {});
  const path = headers[":path"];
  if (path === "/status-only") {
    return stream.respond({ ":status": 200, "grpc-status": "5" }, { endStream: true });
  }
  stream.respond({ ":status": 200, "x-te": headers.te }, { waitForTrailers: true });
  stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
  if (path === "/broken") return stream.write("half", () => stream.destroy(new Error("broken")));
  stream.pipe(stream);
}

function ask(session, path) {
  const type = path === "/duplex" ? "application/grpc" : "text/plain";
  const headers = { ":method": "POST", ":path": path, "content-type": type, te: "trailers" };
  const stream = session.request(headers);
  const got = { size: 0 };
  stream.on("response", (head, flags) => {
    got.head = [head[":status"], head["x-te"] ?? head["grpc-status"], flags & 1];
  });
  stream.on("data", (chunk) => (got.size += chunk.length));
  stream.on("trailers", (trailers) => (got.trailer = trailers["grpc-status"]));
  stream.on("error", () => (got.failed = true));
  if (path === "/duplex") stream.once("data", () => stream.end("pong")).write("ping");
  else stream.end("x".repeat(path === "/big" ? 3e6 : 5));
  return new Promise((resolve) => stream.on("close", () => resolve(got)));
}

if (mode === "serve") {
  const pem = given[0] && fs.readFileSync(given[0]);
  const server = pem ? http2.createSecureServer({ key: pem, cert: pem }) : http2.createServer();
  server.on("stream", answer).listen(0, "127.0.0.1", () => console.log(server.address().port));
} else {
  const session = http2.connect(given[0]);
  const answers = given.slice(1).map((path) => ask(session, path));
  // A GOAWAY with the streams still open, as the AWS SDK sends.
  session.once("remoteSettings", () => setImmediate(() => session.close()));
  Promise.all(answers).then((all) => console.log(JSON.stringify(all)));
}
