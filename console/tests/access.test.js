import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { Server, becomes, grid, visit } from "./rig.js";

test("a user logs in, sees only their own tables, and loses them with the right", async (t) => {
  const [server, password] = [new Server(t), "żółw: a secret"];
  const user = (...words) => server.run(["user", ...words], password);
  await user("add", "ann", "--admin");
  await user("add", "bob", "--allow", "subscribe /open");
  await server.serve("127.0.0.1:0");
  const authorization = `Basic ${Buffer.from(`ann:${password}`).toString("base64")}`;
  for (const name of ["open", "secret"])
    await server.post(`tables/${name}`, "n\n7\n", { authorization });

  const page = await visit(t, `${server.url}#/table?name=open`);
  const logIn = async (typed) => {
    await page.getByLabel("User").fill("bob");
    await page.getByLabel("Password").fill(typed);
    await page.keyboard.press("Enter");
  };
  await logIn("a guess");
  await page.getByText("name or password is wrong").waitFor();
  await logIn(password);
  await becomes(() => grid(page), [["0", "7"]]);
  assert.deepEqual(await page.getByRole("treeitem").allTextContents(), ["open"]);
  assert.doesNotMatch(
    await page.evaluate(() => JSON.stringify([sessionStorage, localStorage])),
    /secret/,
  );
  await page.getByRole("button", { name: "Log out bob" }).click();
  await logIn(password);
  await becomes(() => grid(page), [["0", "7"]]);
  await user("revoke", "bob", "subscribe /open");
  await page.getByText("you may not read it").waitFor();
  assert.deepEqual(await grid(page), []);
  await user("remove", "bob");
  await page.getByLabel("Password").waitFor();
});

test("a page of another site can use the server only if that site is allowed", async (t) => {
  const site = createServer((_, response) => response.end("A site")).listen(0, "127.0.0.1");
  t.after(() => site.close());
  await once(site, "listening");
  const origin = `http://localhost:${site.address().port}`;
  const page = await visit(t, origin);
  const attempt = async (url) => {
    await fetch(`${url}api/tables/t`, { method: "POST", body: "n\n1\n", mode: "no-cors" }).catch(
      () => {},
    );
    const reads = await fetch(`${url}api/status`).then(
      ({ ok }) => ok,
      () => false,
    );
    const socket = new WebSocket(url.replace("http", "ws"));
    const connects = await new Promise((settle) => {
      [socket.onopen, socket.onerror] = [() => settle(true), () => settle(false)];
    });
    return { reads, connects };
  };
  for (const isAllowed of [false, true]) {
    const server = await Server.start(t, ...(isAllowed ? ["--origins", origin] : []));
    assert.deepEqual(await page.evaluate(attempt, server.url), {
      reads: isAllowed,
      connects: isAllowed,
    });
    assert.equal((await server.run(["tables"])).includes("/t"), isAllowed);
  }
  const server = await Server.start(t);
  await page.setContent(`<a href="${server.url}">A link</a>`);
  await page.getByRole("link").click();
  await page.getByText("No tables yet").waitFor();
});
