// Publishes each line of standard input. Arguments: the client id, the port, and a store's folder.
const mqtt = require("mqtt");
const readline = require("readline");

const [clientId, port, folder] = process.argv.slice(2);
const options = { clientId, clean: false };
if (folder) {
  const store = require("mqtt-level-store")(folder);
  options.incomingStore = store.incoming;
  options.outgoingStore = store.outgoing;
}
const client = mqtt.connect(`mqtt://127.0.0.1:${port}`, options);
client.on("error", (error) => console.error(error.message));
readline
  .createInterface({ input: process.stdin })
  .on("line", (line) => client.publish(`sensors/${clientId}`, line, { qos: 1 }));
