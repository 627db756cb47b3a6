import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { Server, becomes, cells, eventually, offsets, visit } from "./rig.js";

async function freeAddresses(count) {
  const held = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(held.map((port) => once(port, "listening")));
  const addresses = held.map((port) => `127.0.0.1:${port.address().port}`);
  await Promise.all(held.map((port) => once(port.close(), "close")));
  return addresses;
}

test("a follower shows a replicated table, each node's role, and the loss of the leader", async (t) => {
  const addresses = await freeAddresses(3);
  const peers = addresses.map((address, nth) => `${nth + 1}=${address}`).join();
  const start = (address, nth) =>
    new Server(t).serve(address, "--node", `${nth + 1}`, "--peers", peers);
  const nodes = await Promise.all(addresses.map(start));
  const publish = (node, ...rows) =>
    eventually(() => node.publish("t?raft_group=2&dedupe_on=n", ...rows));
  await publish(nodes[0], 0, 3);

  const page = await visit(t, `${nodes[0].url}#/cluster`);
  const roles = async () => (await cells(page, ".listing tbody tr"))[1].slice(3);
  const leader = await eventually(async () => {
    const shown = await roles();
    assert.deepEqual(shown.toSorted(), ["follower", "follower", "leader"]);
    return shown.indexOf("leader");
  });
  const follower = nodes[(leader + 1) % 3];
  await page.goto(`${follower.url}#/table?name=t`);
  await becomes(() => offsets(page), [2, 1, 0]);
  await nodes[leader].kill();
  await page.getByLabel("has trouble").waitFor();
  await publish(follower, 3, 4);
  await becomes(() => offsets(page), [3, 2, 1, 0]);
  await page.getByRole("link", { name: "Cluster" }).click();
  await becomes(async () => (await roles())[leader].split(" ")[0], "unreachable");
});
