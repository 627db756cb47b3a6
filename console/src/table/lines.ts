// A chart's points, in buckets that are a power of two wide, as the server's are.

const BUCKETS = 1024;

export interface Summary {
  /** Of the last point. */
  x: number;
  y: number;
  min: number;
  max: number;
}

/** Its greatest x, and what each line has in it. */
export type Bucket = [x: number, lines: (Summary | undefined)[]];

/** Each line in percent, from its first value that is not zero. */
export function asChange(buckets: Bucket[]): Bucket[] {
  const firsts: (number | undefined)[] = [];
  const change = (summary: Summary | undefined, line: number): Summary | undefined => {
    const first = (firsts[line] ||= summary?.y);
    if (!summary || !first) return undefined;
    const percent = (value: number): number => (100 * (value - first)) / Math.abs(first);
    return {
      x: summary.x,
      y: percent(summary.y),
      min: percent(summary.min),
      max: percent(summary.max),
    };
  };
  return buckets.map(([x, lines]) => [x, lines.map(change)]);
}

export class Lines {
  /** By bucket, and then by line. */
  #buckets = new Map<number, (Summary | undefined)[]>();

  /** Only what lies within `span` of the greatest x is kept. */
  constructor(
    public width: number,
    private readonly span: number | undefined,
  ) {}

  add(width: number, points: Iterable<[line: number, summary: Summary]>): void {
    this.#widen(width);
    for (const [line, summary] of points) this.#put(line, summary);
    if (this.#buckets.size === 0) return;
    const last = Math.max(...this.#buckets.keys());
    const first = this.span === undefined ? -Infinity : last - this.span / this.width;
    for (const nth of this.#buckets.keys()) if (nth < first) this.#buckets.delete(nth);
    const excess = (last - Math.min(...this.#buckets.keys())) / BUCKETS;
    if (excess > 1) this.#widen(this.width * 2 ** Math.ceil(Math.log2(excess)));
  }

  sorted(): Bucket[] {
    const greatest = (lines: (Summary | undefined)[]): number =>
      lines.reduce((x, line) => Math.max(x, line?.x ?? x), -Infinity);
    return [...this.#buckets]
      .sort(([a], [b]) => a - b)
      .map(([, lines]) => [greatest(lines), lines]);
  }

  #put(line: number, summary: Summary): void {
    const nth = Math.floor(summary.x / this.width);
    const lines = this.#buckets.get(nth) ?? [];
    const old = lines[line] ?? summary;
    const { x, y } = summary.x >= old.x ? summary : old;
    lines[line] = {
      x,
      y,
      min: Math.min(old.min, summary.min),
      max: Math.max(old.max, summary.max),
    };
    this.#buckets.set(nth, lines);
  }

  #widen(width: number): void {
    if (width <= this.width) return;
    const narrow = this.#buckets;
    [this.width, this.#buckets] = [width, new Map<number, (Summary | undefined)[]>()];
    for (const lines of narrow.values()) {
      lines.forEach((summary, line) => {
        if (summary) this.#put(line, summary);
      });
    }
  }
}
