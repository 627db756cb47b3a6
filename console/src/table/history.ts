// The rows of a table that has a history, newest first. It holds one unbroken stretch of them,
// which grows at whichever end comes near the screen.

import { type Column, type Row, type Sheet, request, sheetOf } from "../api";
import { count } from "../format";
import type { Grid } from "../grid";
import { pace } from "../poller";
import { FRAME_MS, type Feed, type Source } from "./feed";

const PAGE_ROWS = 200;
const HELD_ROWS = 20_000;
/** Rows beyond the screen, so that scrolling can begin at once. */
const SPARE_ROWS = 15;

type Span = [start: number, end: number];
type Answer = Sheet<{ identity: string; retained: Span; searched: Span }>;

export class History implements Feed {
  #columns: Column[] = [];
  #identity = "";
  #rows: Row[] = [];
  /** Every row at these offsets that passes the filter is held. */
  #held: Span | undefined;
  #isLive = true;
  /** The table's offsets. While it is paused, their end stays put. */
  extent: Span = [0, 0];

  constructor(
    private readonly source: Source,
    private readonly grid: Grid,
  ) {}

  setLive(isLive: boolean): void {
    this.#isLive = isLive;
    if (isLive) {
      this.#held = undefined;
      this.grid.scrollToTop();
    }
  }

  /** Shows the rows from this offset down. */
  jump(offset: number): void {
    const end = Math.min(Math.max(offset, this.extent[0]) + 1, this.extent[1]);
    [this.#rows, this.#held] = [[], [end, end]];
    this.grid.scrollToTop();
  }

  /** The offset of the first row on screen. */
  get position(): number {
    return this.#rows[this.grid.first]?.offset ?? (this.#held ?? this.extent)[1] - 1;
  }

  async step(signal: AbortSignal): Promise<number> {
    let liveMs = 0;
    if (this.#isLive || !this.#held) liveMs = await this.#newest(signal);
    const held = this.#held ?? this.extent;
    // A search is what the user is waiting for, so it rests only as long as it has worked.
    if (this.#lacksOlder()) return liveMs + (await this.#older(held, signal));
    if (this.#lacksNewer()) return this.#newer(held, signal);
    return this.#isLive ? pace(FRAME_MS, liveMs) : Infinity;
  }

  isLacking(): boolean {
    return this.#lacksOlder() || this.#lacksNewer();
  }

  isEmpty(): boolean {
    return this.#held !== undefined && this.#rows.length === 0 && !this.isLacking();
  }

  describe(): string {
    const [start, end] = this.extent;
    if (this.source.where !== "" && this.#held && this.#lacksOlder())
      return `Searching, at offset ${count(this.#held[0])}…`;
    return end > start ? `Offsets ${count(start)} to ${count(end - 1)}` : "";
  }

  get #liveRows(): number {
    return this.grid.capacity + SPARE_ROWS;
  }

  #lacksOlder(): boolean {
    const wanted = this.#isLive ? this.grid.capacity + 1 : this.grid.first + 3 * this.grid.capacity;
    return this.#held !== undefined && this.#held[0] > this.extent[0] && this.#rows.length < wanted;
  }

  #lacksNewer(): boolean {
    return (
      this.#held !== undefined &&
      this.#held[1] < this.extent[1] &&
      this.grid.first < this.grid.capacity
    );
  }

  async #fetch(wanted: object, signal: AbortSignal): Promise<Answer> {
    const answer: Answer = await sheetOf(
      await request("console/rows", { ...this.source, ...wanted }, signal),
    );
    signal.throwIfAborted();
    const isAnother = this.#held !== undefined && this.#identity !== answer.identity;
    if (this.#isLive || !this.#held) this.extent[1] = answer.retained[1];
    [this.#identity, this.#columns, this.extent[0]] = [
      answer.identity,
      answer.columns,
      answer.retained[0],
    ];
    if (isAnother) {
      [this.#rows, this.#held] = [[], undefined];
      throw new Error("The table has been made again or emptied.");
    }
    return answer;
  }

  async #newest(signal: AbortSignal): Promise<number> {
    const [held, limit] = [this.#held, this.#liveRows];
    const { rows, searched, ms } = await this.#fetch({ from: held?.[1], limit }, signal);
    const joins = held !== undefined && searched[0] === held[1];
    const kept = joins ? this.#rows.filter(({ offset }) => offset >= this.extent[0]) : [];
    const isSame = joins && rows.length === 0 && kept.length === this.#rows.length;
    [this.#rows, this.#held] = [
      [...rows, ...kept],
      [joins ? held[0] : searched[0], searched[1]],
    ];
    this.#dropOldest(limit);
    if (!isSame) await this.#show();
    return ms;
  }

  async #older([start, end]: Span, signal: AbortSignal): Promise<number> {
    const limit = this.#isLive ? this.#liveRows : PAGE_ROWS;
    const { rows, searched, ms } = await this.#fetch({ before: start, limit }, signal);
    const dropped = Math.max(0, this.#rows.push(...rows) - HELD_ROWS);
    const oldestDropped = this.#rows.splice(0, dropped).at(-1);
    this.#held = [searched[0], oldestDropped?.offset ?? end];
    await this.#show(-dropped);
    return ms;
  }

  async #newer([start, end]: Span, signal: AbortSignal): Promise<number> {
    const wanted = { from: end, before: this.extent[1], forward: true, limit: PAGE_ROWS };
    const { rows, searched, ms } = await this.#fetch(wanted, signal);
    [this.#rows, this.#held] = [
      [...rows.reverse(), ...this.#rows],
      [start, searched[1]],
    ];
    this.#dropOldest(HELD_ROWS);
    await this.#show(rows.length);
    return ms;
  }

  #dropOldest(kept: number): void {
    const [newestDropped] = this.#rows.splice(kept);
    if (newestDropped && this.#held) this.#held[0] = newestDropped.offset + 1;
  }

  #show(shift = 0): Promise<void> {
    const rows = this.#rows;
    return this.grid.show(
      { columns: this.#columns, count: rows.length, row: (nth) => rows[nth], hasOffsets: true },
      shift,
    );
  }
}
