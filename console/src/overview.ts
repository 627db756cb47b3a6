// The state of the project, and the rates that follow from its counts.

import type { Column } from "./api";

/** Readings that are kept for each rate. */
const HISTORY = 60;

export interface TableInfo {
  table: string;
  storage: "durable" | "memory" | "blink" | "view" | "shared";
  shape: "append" | "blink" | "changing";
  rows: number | null;
  earliest_offset: number;
  next_offset: number;
  bytes: number;
  columns: Column[];
  filter_column: string | null;
  time_column: string | null;
  dedupe_on: string[];
  retain_rows: number | null;
  retain_bytes: number | null;
  retain_seconds: number | null;
  raft_group: number | null;
  view: { sql: string; key: string[]; late_rows: number } | null;
  failure: string | null;
}

export interface SubscriptionInfo {
  table: string;
  action: string | null;
  connected: boolean;
  peer: string | null;
  push_to: string | null;
  offset: number;
  lag: number;
  trouble: string | null;
}

export interface FollowerInfo {
  name: string;
  peer: string;
  patterns: { pattern: string }[];
  waiting_bytes: number;
  unacknowledged: number;
}

export interface UpstreamInfo {
  server: string;
  table: string;
  into: string;
  active: boolean;
  offset: number | null;
  trouble: string | null;
}

export interface LinkInfo {
  address: string;
  alias: string;
  connected: boolean;
  trouble: string | null;
  sent: { messages: number; rows: number };
  received: { messages: number; rows: number };
}

export type Role = "leader" | "follower" | "learner" | "damaged" | "unreachable";

export interface RaftGroupInfo {
  group: number;
  node: number;
  term: number;
  leader: number | null;
  nodes: { node: number; address: string; role: Role; lag: number | null }[];
}

export interface Reading {
  status: {
    tables: TableInfo[];
    subscriptions: SubscriptionInfo[];
    by_pattern: FollowerInfo[];
    upstreams: UpstreamInfo[];
    links: LinkInfo[];
    raft: RaftGroupInfo[];
  };
  seconds: number;
  flows: [subject: string, rows: number, bytes: number][];
  messages: [subject: string, count: number][];
  alias: string;
  version: string;
  user: string | null;
  projects: string[];
  connections: number;
  /** These three are only for an admin. */
  memory: number | null;
  syncs: number | null;
  syncSeconds: number | null;
  ms: number;
}

/** How fast each of some counts grows. */
export class Rates {
  #each = new Map<string, { count: number; rates: number[] }>();
  /** Of all of them together. */
  readonly totals: number[] = [];

  /** Those that are `derived` from others are left out of the totals. */
  update(
    counts: (readonly [string, number])[],
    seconds: number,
    derived = new Set<string>(),
  ): void {
    const before = this.#each;
    let total = 0;
    this.#each = new Map();
    for (const [name, count] of counts) {
      const old = before.get(name);
      const rates = old?.rates ?? [];
      // A count falls, or the clock does, when the server or the table starts again.
      if (old !== undefined && seconds > 0) {
        const rate = keep(rates, Math.max(0, count - old.count) / seconds);
        total += derived.has(name) ? 0 : rate;
      }
      this.#each.set(name, { count, rates });
    }
    if (seconds > 0) keep(this.totals, total);
  }

  of(name: string): number[] {
    return this.#each.get(name)?.rates ?? [];
  }
}

function keep(history: number[], value: number): number {
  if (history.push(value) > HISTORY) history.shift();
  return value;
}

export const latest = (rates: number[]): number => rates.at(-1) ?? 0;

export class Overview {
  readonly rows = new Rates();
  readonly bytes = new Rates();
  readonly messages = new Rates();
  /** The mean time of the commits between each two readings that had any. */
  readonly syncMs: number[] = [];
  readonly connections: number[] = [];
  readonly memory: number[] = [];

  constructor(public reading: Reading) {
    this.update(reading);
  }

  update(reading: Reading): void {
    const [seconds, syncs] = [
      reading.seconds - this.reading.seconds,
      (reading.syncs ?? 0) - (this.reading.syncs ?? 0),
    ];
    const views = new Set(
      reading.status.tables.filter(({ view }) => view).map(({ table }) => table),
    );
    this.rows.update(
      reading.flows.map(([name, rows]) => [name, rows]),
      seconds,
      views,
    );
    this.bytes.update(
      reading.flows.map(([name, , bytes]) => [name, bytes]),
      seconds,
      views,
    );
    keep(this.connections, reading.connections);
    keep(this.memory, reading.memory ?? 0);
    this.messages.update(reading.messages, seconds);
    if (syncs > 0)
      keep(
        this.syncMs,
        (1000 * ((reading.syncSeconds ?? 0) - (this.reading.syncSeconds ?? 0))) / syncs,
      );
    this.reading = reading;
  }

  get status(): Reading["status"] {
    return this.reading.status;
  }

  table(name: string): TableInfo | undefined {
    return this.status.tables.find(({ table }) => table.toLowerCase() === name.toLowerCase());
  }
}
