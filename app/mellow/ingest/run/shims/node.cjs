// Runs as each Node under `mellow run` starts. Node's HTTP clients ignore proxy variables, so the
// connections that they open, and no others, are led through a tunnel.
"use strict";

const childProcess = require("child_process");
const channels = require("diagnostics_channel");
const fs = require("fs");
const http = require("http");
const http2 = require("http2");
const https = require("https");
const net = require("net");
const path = require("path");
const tls = require("tls");
const { promisify } = require("util");

const plainConnect = net.connect;
const secureConnect = tls.connect;

// Patches net and tls so that the connections of HTTP clients go through the proxy.
function patchHttpClients(proxy, authority) {
  const credentials = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");
  let isForHttp = false;
  let isForHttp2 = false;

  const toProxy = ({ timeout, signal }) =>
    plainConnect({ host: proxy.hostname, port: proxy.port, timeout, signal }).setNoDelay();

  function connectHead({ host, port }) {
    let name = host || "localhost";
    if (name.includes(":") && name[0] !== "[") name = `[${name}]`;
    const target = `${name}:${port}`;
    return (
      `CONNECT ${target} HTTP/1.1\r\nProxy-Authorization: Basic ${credentials}\r\n` +
      `Mellow-Reply: none\r\n${isForHttp2 ? "Mellow-Protocol: h2\r\n" : ""}\r\n`
    );
  }

  function shouldTunnel(options) {
    const wasForHttp = isForHttp;
    isForHttp = false;
    if (!wasForHttp || !options?.port || options.path || options.socket) return false;
    const isToProxy = options.host === proxy.hostname && String(options.port) === proxy.port;
    // A client certificate cannot pass through the proxy.
    return !isToProxy && !options.cert && !options.pfx;
  }

  net.connect = net.createConnection = function connect(options, ...rest) {
    if (!shouldTunnel(options)) return plainConnect(options, ...rest);
    const socket = toProxy(options);
    socket.write(connectHead(options));
    return typeof rest[0] === "function" ? socket.once("connect", rest[0]) : socket;
  };

  tls.connect = function connect(options, ...rest) {
    if (!shouldTunnel(options)) return secureConnect(options, ...rest);
    const ca = options.ca && [options.ca, authority].flat();
    const head = connectHead(options);
    // As the first listener, it writes before the handshake starts.
    const socket = toProxy(options).once("connect", () => socket.write(head));
    return secureConnect({ ...options, ca, socket }, ...rest);
  };

  // Every copy of undici, the one behind fetch included, says so just before it connects.
  channels.subscribe("undici:client:beforeConnect", () => {
    isForHttp = true;
    queueMicrotask(() => (isForHttp = false));
  });

  // Wraps a function so that a connection which it opens counts as one for HTTP.
  const forHttp = (open) =>
    function (...args) {
      isForHttp = true;
      try {
        return open.apply(this, args);
      } finally {
        isForHttp = false;
      }
    };
  http.Agent.prototype.createConnection = forHttp(net.connect);
  https.Agent.prototype.createConnection = forHttp(https.Agent.prototype.createConnection);
  // A request may bring its own way to connect in place of an agent, as WebSocket clients do.
  for (const client of [http, https]) {
    client.request = forHttp(client.request);
    client.get = forHttp(client.get);
  }

  // Opens the socket of an HTTP/2 session, with the options that Node would use.
  function openForHttp2(url, options) {
    const isSecure = (url.protocol ?? options.protocol) !== "http:";
    const host = (url.hostname ?? url.host ?? "localhost").replace(/^\[|\]$/g, "");
    const address = { host, port: url.port || (isSecure ? 443 : 80), ...options };
    const servername = net.isIP(host) ? undefined : host;
    isForHttp2 = true;
    try {
      if (isSecure) return forHttp(tls.connect)({ servername, ...address, ALPNProtocols: ["h2"] });
      return forHttp(net.connect)(address);
    } finally {
      isForHttp2 = false;
    }
  }

  replaceHttp2Connect((connect, url, options, listener) => {
    if (!canTunnelHttp2(options)) return connect(url, options, listener);
    const createConnection = () => openForHttp2(url, options);
    return connect(url, { ...options, createConnection }, listener);
  });
}

// gRPC brings its own connection, and finds the proxy by itself.
function canTunnelHttp2({ createConnection, cert, pfx, path, socket }) {
  return !(createConnection || cert || pfx || path || socket);
}

// Puts `replacement(connect, url, options, listener)` in the place of http2.connect.
function replaceHttp2Connect(replacement) {
  const { connect } = http2;
  http2.connect = function (authority, ...rest) {
    const url = typeof authority === "string" ? new URL(authority) : authority;
    const options = typeof rest[0] === "function" ? {} : (rest[0] ?? {});
    const listener = rest.find((one) => typeof one === "function");
    return replacement(connect, url, options, listener);
  };
  http2.connect[promisify.custom] = (authority, options) =>
    new Promise((resolve, reject) => {
      http2.connect(authority, options, resolve).once("error", reject);
    });
}

// A child that is given an environment of its own, as MCP servers are, stays in the run.
function keepChildrenInTheRun() {
  const names = (process.env.MELLOW_PASSED_ON ?? "").split(" ").filter((one) => process.env[one]);
  const variables = Object.fromEntries(names.map((name) => [name, process.env[name]]));

  function withRunVariables(own) {
    if (own.MELLOW_PROXY) return own;
    const preload = `--require ${JSON.stringify(__filename)}`;
    return {
      ...variables,
      ...own,
      PYTHONPATH: [__dirname, own.PYTHONPATH].filter(Boolean).join(path.delimiter),
      NODE_OPTIONS: [preload, own.NODE_OPTIONS].filter(Boolean).join(" "),
    };
  }

  const { spawn } = childProcess.ChildProcess.prototype;
  childProcess.ChildProcess.prototype.spawn = function (options) {
    if (!options?.envPairs) return spawn.call(this, options);
    const own = Object.fromEntries(options.envPairs.map((pair) => pair.split(/=(.*)/s, 2)));
    const envPairs = Object.entries(withRunVariables(own)).map((pair) => pair.join("="));
    return spawn.call(this, { ...options, envPairs });
  };
  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const run = childProcess[name];
    childProcess[name] = (...args) =>
      run(...args.map((one) => (one?.env ? { ...one, env: withRunVariables(one.env) } : one)));
  }
}

// In a replay, HTTP that does not take the tunnel is stopped. ingest/run/offline/guard.py says what
// is in the folder.
function stopEscapes(proxy, folder) {
  const guardHas = (name) => fs.existsSync(path.join(folder, name));
  const writeToGuard = (name, text = "") => fs.appendFileSync(path.join(folder, name), text);
  const isLocal = (host) => /^(localhost|(::ffff:)?127\.0\.0\.1|\[?::1\]?)$/.test(host);
  const mayReach = (host, port) =>
    !guardHas("offline") ||
    (isLocal(host) && (String(port) === proxy.port || guardHas(`own-${port}`)));

  function refusal(method, url, remark) {
    writeToGuard("escapes", `${method} ${url} ${remark}\n`);
    const error = new Error("Mellow: a replay lets no HTTP request out.");
    return Object.assign(error, { code: "ECONNREFUSED" });
  }

  function refusalOf(socket, start) {
    const line = /^\s*([A-Z-]{3,20}) (?:(\S+) HTTP\/\d|(\/\S*)$)/.exec(start);
    if (!line || mayReach(socket.remoteAddress, socket.remotePort)) return null;
    const peer = socket.remotePort ? `${socket.remoteAddress}:${socket.remotePort}` : "localhost";
    const host = /\r\nhost: *([\w.:[\]-]+)/i.exec(start)?.[1] ?? peer;
    const base = `${socket.encrypted ? "https" : "http"}://${host}`;
    const target = (line[2] ?? line[3]).split("?")[0];
    if (target[0] !== "/") return refusal("CONNECT", `${base}/`, "It came from Node.");
    return refusal(line[1], base + target, "It came from Node.");
  }

  // Only sockets that the program connects: its standard output is a socket too.
  const unchecked = new WeakSet();
  const { connect } = net.Socket.prototype;
  net.Socket.prototype.connect = function (...args) {
    unchecked.add(this);
    return connect.apply(this, args);
  };
  const connectTls = tls.connect;
  tls.connect = (...args) => {
    if (guardHas("offline")) writeToGuard(`shim-${process.pid}`);
    const socket = connectTls(...args);
    unchecked.add(socket);
    return socket;
  };
  for (const name of ["_write", "_writev"]) {
    const write = net.Socket.prototype[name];
    net.Socket.prototype[name] = function checking(...args) {
      if (!unchecked.has(this)) return write.apply(this, args);
      const done = args.at(-1);
      if (this.connecting) {
        const fail = () => done(new Error("The socket closed before it was connected."));
        this.once("close", fail);
        this.once("connect", () => checking.apply(this.off("close", fail), args));
        return;
      }
      const chunks = name === "_write" ? [args[0]] : args[0].map(({ chunk }) => chunk);
      const start = chunks.map((chunk) => chunk.slice(0, 8192).toString("latin1")).join("");
      const error = refusalOf(this, start);
      if (error) return done(error);
      if (start) unchecked.delete(this);
      return write.apply(this, args);
    };
  }

  // An HTTP/2 session writes from native code.
  replaceHttp2Connect((connect, url, options, listener) => {
    const host = url.hostname ?? url.host ?? "localhost";
    if (canTunnelHttp2(options) || mayReach(host, url.port)) return connect(url, options, listener);
    const origin = `${url.protocol ?? "https:"}//${host}${url.port ? `:${url.port}` : ""}`;
    const error = refusal("CONNECT", `${origin}/`, "It is HTTP/2 on a connection of its own.");
    const socket = Object.assign(new net.Socket(), { connecting: true });
    process.nextTick(() => socket.destroy(error));
    return connect(url, { createConnection: () => socket }, listener);
  });
}

const { MELLOW_PROXY, MELLOW_AUTHORITY } = process.env;
if (MELLOW_PROXY && fs.existsSync(MELLOW_AUTHORITY)) {
  const proxy = new URL(MELLOW_PROXY);
  const guardFolder = path.join(path.dirname(MELLOW_AUTHORITY), "replay");
  patchHttpClients(proxy, fs.readFileSync(MELLOW_AUTHORITY));
  keepChildrenInTheRun();
  if (fs.existsSync(guardFolder)) stopEscapes(proxy, guardFolder);
}
