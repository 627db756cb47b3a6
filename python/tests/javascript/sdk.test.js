// DolphinDB's own JavaScript SDK, over a WebSocket, against the server at TABLETIDE_SERVER.

import assert from "node:assert/strict";
import { constants, publicEncrypt } from "node:crypto";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

// The SDK needs this, and Node has it only from version 22.
Promise.withResolvers ??= () => {
  const made = {};
  made.promise = new Promise((resolve, reject) => Object.assign(made, { resolve, reject }));
  return made;
};
const { DDB, DdbInt, DdbTable, DdbVectorInt, DdbVectorString, DdbVectorSymbol } =
  await import("dolphindb");

const opened = [];
after(() => opened.forEach((one) => one.disconnect()));

async function connect(options = {}) {
  const login = { username: "root", password: process.env.TABLETIDE_PASSWORD };
  const session = new DDB(`ws://${process.env.TABLETIDE_SERVER}`, { ...login, ...options });
  opened.push(session);
  await session.connect();
  return session;
}

async function subscribe(table, options) {
  const got = { rows: [], ids: [] };
  const handler = ({ error, data, id }) => {
    got.error ??= error;
    got.rows.push(...(data?.data ?? []));
    got.ids.push(id);
  };
  got.session = await connect({ streaming: { table, handler, ...options } });
  return got;
}

async function eventually(holds) {
  for (const began = Date.now(); !(await holds()); await sleep(10)) {
    assert(Date.now() - began < 30_000, "it never happened");
  }
}

async function trades(name) {
  const session = await connect();
  await session.execute(`
    share streamTable(\`A\`B\`A\`C as sym, 0..3 as qty) as ${name}
    setStreamTableFilterColumn(${name}, \`sym)`);
  return session;
}

test("scripts, calls and uploads", async () => {
  const session = await trades("calls");
  const rows = new DdbTable([new DdbVectorSymbol(["D"], "sym"), new DdbVectorInt([4], "qty")]);
  assert.equal((await session.call("tableInsert{calls}", [rows])).data(), 1);
  assert.equal(await session.invoke("tableInsert", ["calls", ["E", "F"], [5, 6]]), 2);
  await session.upload(["least"], [new DdbInt(4)]);
  const found = await session.execute("exec sym from calls where qty >= least");
  assert.deepEqual(found, ["D", "E", "F"]);
  await assert.rejects(session.execute("1\nloadTable(`a, `b)"), /line 2: .*loadTable/);
});

test("what a script prints comes before its value", async () => {
  const [session, printed] = [await connect(), []];
  session.print_message = false;
  const listener = ({ type, data }) => type === "print" && printed.push(data);
  assert.equal(await session.execute('print("tide"); 7', { listener }), 7);
  assert.deepEqual(printed, ["tide"]);
});

test("every type makes the round trip", async () => {
  const session = await connect();
  const table = await session.eval("every");
  assert.equal((await session.call("tableInsert{copy}", [table])).data(), 2);
  const got = await subscribe("every", { offset: 0 });
  await eventually(() => got.rows.length === 2);
  assert.deepEqual(got.rows, table.data({ table: "full" }).data);
});

test("subscribing with an offset and either kind of filter", async () => {
  const session = await trades("feed");
  const column = new DdbVectorString(["A", "D"]);
  const all = await subscribe("feed", { offset: 2 });
  const some = await subscribe("feed", { offset: 0, filters: { column } });
  const few = await subscribe("feed", { offset: 0, filters: { column, expression: "qty > 0" } });
  await session.execute("insert into feed values(`D, 4)");
  const quantities = (got) => got.rows.map((row) => row.qty);
  await eventually(() => [all, some, few].every((got) => quantities(got).includes(4)));
  assert.deepEqual([all, some, few].map(quantities), [
    [2, 3, 4],
    [0, 2, 4],
    [2, 4],
  ]);
  assert.deepEqual(some.ids, [-1n, 0n, 2n, 4n]);

  [all, some].forEach((got) => got.session.disconnect());
  const listed = "exec subscriber from getStreamingStat().pubTables where tableName = `feed";
  await eventually(async () => (await session.execute(listed)).length === 1);
  const [host, port] = (await session.execute(listed))[0].split(":");
  await session.invoke("stopPublishTable", [host, +port, "feed", few.session.streaming.action]);
  await eventually(() => few.error);
  assert.match(few.error.message, /was stopped/);
});

test("nothing works without a login, which may be encrypted as the Java SDK does it", async () => {
  await assert.rejects(connect({ password: "wrong" }), /unauthenticated/);
  const session = await connect({ autologin: false });
  await assert.rejects(session.execute("1 + 1"), /unauthenticated/);
  const key = await (await connect()).invoke("getDynamicPublicKey");
  const seal = (text) =>
    publicEncrypt({ key, padding: constants.RSA_PKCS1_PADDING }, Buffer.from(text))
      .toString("base64")
      .replace(/.{76}/g, "$&\r\n");
  const other = await connect({ autologin: false });
  await assert.rejects(other.invoke("login", [seal("root"), seal("wrong"), true]), /refused/);
  await other.invoke("login", [seal("root"), seal(process.env.TABLETIDE_PASSWORD), true]);
  assert.equal(await other.execute("1 + 1"), 2);
});
