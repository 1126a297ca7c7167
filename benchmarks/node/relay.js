// The least that a relay does, on Node's `ws`: give ids, parse each frame, and forward it.
const { WebSocketServer } = require("ws");

const agents = new Map();
let count = 0;

const server = new WebSocketServer({ host: "127.0.0.1", port: 0 }, () =>
  console.log(JSON.stringify({ port: server.address().port })),
);
server.on("connection", (socket) => {
  const id = `Agent-${String(++count).padStart(3, "0")}`;
  agents.set(id, socket);
  socket.send(JSON.stringify({ type: "registered", agent_id: id }));
  socket.on("message", (data) => agents.get(JSON.parse(data).target_id)?.send(data, { binary: false }));
  socket.on("close", () => agents.delete(id));
  socket.on("error", () => {});
});
