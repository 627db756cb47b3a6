// Requests to the server.

import { type Table, tableFromIPC } from "@uwdata/flechette";

const TOKEN = "tabletide.token";

export const project: string = new URLSearchParams(location.search).get("project") ?? "default";

/** What the server has refused, or with status 0 that it cannot be reached. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface Column {
  name: string;
  type: string;
}

export interface Row {
  offset: number;
  cells: (string | null)[];
}

/** What an answer says of itself. `ms` is what it cost the server. */
type About<More> = More & { ms: number };

export type Sheet<More> = About<More> & { columns: Column[]; rows: Row[] };

export async function request(
  path: string,
  body?: string | object,
  signal?: AbortSignal,
): Promise<Response> {
  const [headers, token] = [new Headers(), sessionStorage.getItem(TOKEN)];
  if (token !== null) headers.set("authorization", `Bearer ${token}`);
  if (typeof body === "object") headers.set("content-type", "application/json");
  const method = body === undefined ? "GET" : "POST";
  return send(path, {
    method,
    headers,
    signal,
    body: typeof body === "object" ? JSON.stringify(body) : body,
  });
}

async function send(path: string, options: RequestInit): Promise<Response> {
  const response = await fetch(`api/${path}?project=${encodeURIComponent(project)}`, options).catch(
    () => {
      throw new Refusal(0, "The server cannot be reached.");
    },
  );
  if (response.ok) return response;
  const said = (await response.json().catch(() => ({}))) as { error?: string };
  throw new Refusal(response.status, said.error ?? `The server answered ${response.statusText}.`);
}

/** Only a token is kept, and only by this tab. A cookie would also go to the host's other ports. */
export async function logIn(user: string, password: string): Promise<void> {
  const basic = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
  const response = await send("console/login", {
    method: "POST",
    headers: { authorization: `Basic ${basic}` },
  });
  sessionStorage.setItem(TOKEN, ((await response.json()) as { token: string }).token);
}

export function logOut(): void {
  sessionStorage.clear();
  location.reload();
}

export async function columnsOf<More>(response: Response): Promise<[About<More>, Table]> {
  const table = tableFromIPC(await response.arrayBuffer());
  return [JSON.parse(table.schema.metadata?.get("about") ?? "{}") as About<More>, table];
}

export async function sheetOf<More>(response: Response): Promise<Sheet<More>> {
  const [about, table] = await columnsOf<More & { columns: Column[] }>(response);
  const cells = about.columns.map(
    (_, nth) => table.getChildAt(nth + 1).toArray() as (string | null)[],
  );
  const rows = Array.from(table.getChildAt(0) as Iterable<number>, (offset, row) => ({
    offset,
    cells: cells.map((column) => column[row] ?? null),
  }));
  return { ...about, rows };
}

export const explain = (error: unknown): string =>
  error instanceof Error ? error.message : String(error);
