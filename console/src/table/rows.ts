// A table's grid, with the means to move through its history.

import { explain } from "../api";
import { h, patch } from "../dom";
import { inShell, relative } from "../format";
import { Grid, type Order } from "../grid";
import type { TableInfo } from "../overview";
import { command, empty } from "../parts";
import { Poller } from "../poller";
import type { Feed, Source } from "./feed";
import { History } from "./history";
import { Present } from "./present";

export class Rows {
  readonly grid = new Grid();
  readonly #notice = h("div", { class: "notice" });
  readonly #place = h("span", { class: "muted" });
  readonly #slider = h("input", {
    type: "range",
    "aria-label": "Place in the history",
    title: "From the oldest row to the newest",
  });
  readonly #offset = h("input", {
    class: "offset",
    placeholder: "Go to offset",
    "aria-label": "Go to offset",
    inputmode: "numeric",
  });
  readonly #poller = new Poller(
    (signal) => this.#feed.step(signal),
    (error) => this.#report(error),
  );
  readonly element: HTMLElement;
  #feed: Feed;
  #order: Order = {};
  #isLive = true;
  /** Whether it was scrolling that paused it, so that scrolling back resumes. */
  #hasScrolledAway = false;

  constructor(
    private readonly info: TableInfo,
    private readonly hasHistory: boolean,
    private source: Source,
    private readonly wantLive: (isLive: boolean) => void,
    private readonly report: (trouble: string) => void,
  ) {
    const footer = h(
      "footer",
      {},
      this.#place,
      hasHistory && this.#slider,
      hasHistory && this.#offset,
    );
    this.element = h(
      "div",
      { class: "rows" },
      h("div", { class: "stage" }, this.grid.element, this.#notice),
      footer,
    );
    this.#feed = this.#newFeed();
    this.grid.onScroll = () => this.#scrolled();
    this.grid.onSort = (column) => this.#sort(column);
    this.#slider.addEventListener("input", () => this.#jump(this.#slider.valueAsNumber));
    this.#offset.addEventListener("keydown", ({ key }) => {
      const digits = this.#offset.value.replaceAll(/[\s,_]/g, "");
      if (key === "Enter" && /^\d+$/.test(digits)) this.#jump(Number(digits));
    });
    // By then it is in the page, and has a height.
    queueMicrotask(() => this.#poller.start());
  }

  setSource(source: Source): void {
    this.source = source;
    this.#feed = this.#newFeed();
    this.grid.scrollToTop();
    this.#poller.start();
  }

  setLive(isLive: boolean): void {
    [this.#isLive, this.#hasScrolledAway] = [isLive, false];
    this.#feed.setLive(isLive);
    this.#poller.start();
  }

  close(): void {
    this.#poller.stop();
    this.grid.close();
  }

  #newFeed(): Feed {
    const feed = this.hasHistory
      ? new History(this.source, this.grid)
      : new Present(this.source, this.grid, this.#order);
    feed.setLive(this.#isLive);
    return feed;
  }

  #scrolled(): void {
    if (this.hasHistory && this.#isLive && !this.grid.isAtTop) {
      this.wantLive(false);
      this.#hasScrolledAway = true;
    } else if (this.#hasScrolledAway && this.grid.isAtTop && !this.#feed.isLacking()) {
      this.wantLive(true);
    } else if (this.#feed.isLacking()) {
      this.#poller.wake();
    }
    this.#showPlace();
  }

  #jump(offset: number): void {
    if (this.#isLive) this.wantLive(false);
    if (this.#feed instanceof History) this.#feed.jump(offset);
    this.#hasScrolledAway = false;
    this.#poller.start();
  }

  /** Ascending, then descending, then as it was. */
  #sort(column: string): void {
    const { sort, descending } = this.#order;
    this.#order =
      sort === column && descending ? {} : { sort: column, descending: sort === column };
    this.setSource(this.source);
  }

  #report(error: unknown): void {
    this.report(error === undefined ? "" : explain(error));
    this.element.classList.toggle("stale", error !== undefined);
    patch(this.#notice, error === undefined && this.#feed.isEmpty() && this.#nothing());
    this.#showPlace();
  }

  #showPlace(): void {
    this.#place.textContent = this.#feed.describe();
    if (!(this.#feed instanceof History) || this.#slider.matches(":active")) return;
    const [start, end] = this.#feed.extent;
    Object.assign(this.#slider, {
      min: start,
      max: Math.max(start, end - 1),
      disabled: end <= start,
    });
    this.#slider.valueAsNumber = this.#isLive ? end : this.#feed.position;
  }

  #nothing(): HTMLElement {
    const { storage, table } = this.info;
    if (this.source.where !== "")
      return empty(
        "No row passes the filter",
        "Any that does will appear here. Or change the filter above.",
      );
    if (storage === "view" || storage === "shared")
      return empty("No rows yet", "They will appear as its sources get theirs.");
    return empty(
      "No rows yet",
      "They will appear as they are published:",
      command(`publish ${inShell(relative(table))} rows.csv`),
    );
  }
}
