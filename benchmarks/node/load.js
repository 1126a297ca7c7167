// Load for a relay on this machine. Each mode prints one line of JSON.
//
//   node load.js PORT pairs MESSAGES     10 pairs, each with at most 100 messages under way
//   node load.js PORT trouble MESSAGES   10 pairs at full speed, beside a stalled reader and junk
//   node load.js PORT idle CLIENTS       connect, and stay until standard input closes
const { once } = require("node:events");
const { setImmediate: breathe, setTimeout: sleep } = require("node:timers/promises");
const WebSocket = require("ws");

const [port, mode, amount] = process.argv.slice(2);
const PAIRS = 10;
const BODY = "x".repeat(100);

async function connect() {
  const socket = new WebSocket(`ws://127.0.0.1:${Number(port)}`, { perMessageDeflate: false });
  socket.id = JSON.parse((await once(socket, "message"))[0]).agent_id;
  return socket;
}

const frame = (from, to, n, body = BODY) =>
  JSON.stringify({ from_id: from.id, target_id: to.id, event: "load", payload: { n, body } });
const written = (socket, data) => new Promise((done) => socket.send(data, done));

// Gives the count of frames that were, byte for byte, the next one due.
function pair(from, to, total, window) {
  return new Promise((done, fail) => {
    let sent = 0, received = 0, right = 0;
    const send = () => from.send(frame(from, to, sent++));
    for (const socket of [from, to]) socket.on("close", (code) => fail(new Error(`closed: ${code}`)));
    to.on("message", (data) => {
      right += data.toString() === frame(from, to, received);
      if (++received === total) done(right);
      else if (window && sent < total) send();
    });
    if (window) while (sent < Math.min(window, total)) send();
    else (async () => {
      while (sent < total) {
        if (sent % 100) send();
        else await written(from, frame(from, to, sent++)).then(breathe);
      }
    })();
  });
}

async function pairs(window) {
  const sockets = await Promise.all(Array.from({ length: 2 * PAIRS }, connect));
  const start = performance.now();
  const counts = await Promise.all(
    Array.from({ length: PAIRS }, (_, i) => pair(sockets[2 * i], sockets[2 * i + 1], amount / PAIRS, window)),
  );
  return { in_order: counts.reduce((a, b) => a + b), seconds: (performance.now() - start) / 1000 };
}

async function trouble() {
  const [stalled, feeder, junk] = await Promise.all([connect(), connect(), connect()]);
  let cut = false, refused = 0, going = true;
  stalled.pause();
  feeder.on("message", (data) => (cut ||= JSON.parse(data).code === "unknown_target"));
  junk.on("message", () => refused++);
  const feeding = (async () => {
    for (let n = 0; !cut && n < 10000; n++) await written(feeder, frame(feeder, stalled, n, BODY.repeat(600))).then(breathe);
  })();
  const kinds = ["{", "[]", "{}", Buffer.from([255]), "[".repeat(5000), frame(feeder, feeder, 0), '{"target_id":"nobody"}'];
  let junked = 0;
  const junking = (async () => {
    for (; going; await sleep(5)) for (const kind of kinds) junked++, junk.send(kind);
    while (refused < junked && junk.readyState === WebSocket.OPEN) await sleep(5);
  })();
  const result = await pairs(0);
  going = false;
  await Promise.all([feeding, junking]);
  return { ...result, cut, junked, refused };
}

async function idle() {
  const sockets = [];
  while (sockets.length < amount) {
    sockets.push(...(await Promise.all(Array.from({ length: Math.min(100, amount - sockets.length) }, connect))));
  }
  console.log(JSON.stringify({ connected: sockets.length }));
  await once(process.stdin.resume(), "end");
  return { open: sockets.filter((socket) => socket.readyState === WebSocket.OPEN).length };
}

({ pairs: () => pairs(100), trouble, idle })[mode]().then((result) => {
  console.log(JSON.stringify(result));
  process.exit(0);
});
