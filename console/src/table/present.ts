// The rows of a table that has only those of the moment: a keyed view, or a blink table.

import { request, sheetOf } from "../api";
import { counted } from "../format";
import type { Grid, Order } from "../grid";
import { pace } from "../poller";
import { FRAME_MS, type Feed, type Source } from "./feed";

export class Present implements Feed {
  #held: [start: number, end: number] | undefined;
  #total = 0;
  #isLive = true;

  constructor(
    private readonly source: Source,
    private readonly grid: Grid,
    private readonly order: Order,
  ) {}

  setLive(isLive: boolean): void {
    this.#isLive = isLive;
  }

  async step(signal: AbortSignal): Promise<number> {
    if (!this.#isLive && !this.isLacking()) return Infinity;
    const { first, capacity } = this.grid;
    const [skip, limit] = [Math.max(0, first - capacity), 3 * capacity];
    const response = await request(
      "console/rows",
      { ...this.source, ...this.order, skip, limit },
      signal,
    );
    const { columns, rows, total, ms } = await sheetOf<{ total: number }>(response);
    signal.throwIfAborted();
    [this.#held, this.#total] = [[skip, skip + limit], total];
    await this.grid.show({
      columns,
      count: total,
      row: (nth) => rows[nth - skip],
      order: this.order,
    });
    return pace(FRAME_MS, ms);
  }

  isLacking(): boolean {
    const { first, capacity } = this.grid;
    return !this.#held || first < this.#held[0] || first + capacity > this.#held[1];
  }

  isEmpty(): boolean {
    return this.#held !== undefined && this.#total === 0;
  }

  describe(): string {
    const order =
      this.order.sort === undefined
        ? "newest first; click a heading to sort"
        : `by ${this.order.sort}`;
    return this.#total > 0 ? `${counted(this.#total, "row")}, ${order}` : "";
  }
}
