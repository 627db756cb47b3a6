// Draws lines, each with the range of the values that its points stand for.

import uPlot from "uplot";
import { h } from "../dom";
import { count, short } from "../format";
import type { Bucket, Summary } from "./lines";

const FONT = "11px system-ui, sans-serif";
const VALUE = new Intl.NumberFormat("en", { maximumSignificantDigits: 9 });

export interface Picture {
  labels: string[];
  /** Where its times are, unless it runs along offsets. */
  zone: string | undefined;
  unit: "" | "%";
  buckets: Bucket[];
}

export class Plot {
  readonly element = h("div", { class: "plot" });
  readonly #sizes = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
  #plot: uPlot | undefined;
  #picture: Picture = { labels: [], zone: undefined, unit: "", buckets: [] };
  /** All that cannot be changed without making the plot again. */
  #shape = "";
  /** It only grows, or the plot would jump as values come and go. */
  #legendPx = 0;
  readonly #hidden = new Set<string>();

  draw(picture: Picture = this.#picture): void {
    const { labels, zone, buckets } = (this.#picture = picture);
    this.element.classList.toggle("blank", buckets.length === 0);
    const ys = labels.map((_, line) => buckets.map(([, lines]) => lines[line]?.y ?? null));
    const data: uPlot.AlignedData = [buckets.map(([x]) => x), ...ys];
    const shape = JSON.stringify([labels, zone, this.#colour("muted")]);
    if (this.#plot && shape === this.#shape) {
      this.#plot.setData(data);
      return;
    }
    this.#plot?.destroy();
    [this.#shape, this.#plot] = [shape, new uPlot(this.#options(), data, this.element)];
    this.#sizes.disconnect();
    this.#legendPx = 0;
    for (const box of [this.element, ...this.element.querySelectorAll(".u-legend")])
      this.#sizes.observe(box);
  }

  close(): void {
    this.#sizes.disconnect();
    this.#plot?.destroy();
  }

  #size(): { width: number; height: number } {
    this.#legendPx = Math.max(
      this.#legendPx,
      this.element.querySelector(".u-legend")?.clientHeight ?? 0,
    );
    return {
      width: this.element.clientWidth,
      height: Math.max(0, this.element.clientHeight - this.#legendPx),
    };
  }

  #colour(name: string): string {
    return getComputedStyle(this.element).getPropertyValue(`--${name}`);
  }

  #options(): uPlot.Options {
    const { labels, zone } = this.#picture;
    const rule = { stroke: this.#colour("rule"), width: 1 };
    const axis = {
      stroke: this.#colour("muted"),
      font: FONT,
      grid: rule,
      ticks: { ...rule, size: 4 },
    };
    const times = new Intl.DateTimeFormat("sv", {
      timeZone: zone,
      dateStyle: "short",
      timeStyle: "medium",
    });
    const spellX = (x: number): string => (zone === undefined ? count(x) : times.format(x));
    return {
      ...this.#size(),
      ms: 1,
      pxAlign: false,
      padding: [10, 36, 0, 0],
      tzDate: (ms) => uPlot.tzDate(new Date(ms), zone ?? "UTC"),
      scales: { x: { time: zone !== undefined }, y: { range: (plot) => this.#range(plot) } },
      axes: [
        {
          ...axis,
          size: 26,
          space: 110,
          values: (_, ticks, ...rest) =>
            zone === undefined
              ? ticks.map((tick) => (Number.isInteger(tick) ? count(tick) : ""))
              : timeTicks(ticks, rest[2], zone),
        },
        {
          ...axis,
          size: 64,
          space: 24,
          values: (_, ticks) => valueTicks(ticks).map((tick) => tick + this.#picture.unit),
        },
      ],
      series: [
        {
          label: zone ?? "offset",
          value: (plot, x: number | null) => {
            const at = x ?? plot.data[0].at(-1);
            return at === undefined ? "" : spellX(at);
          },
        },
        ...labels.map((label, line) => this.#series(label, line)),
      ],
      cursor: { y: false, drag: { x: false } },
      legend: { markers: { width: 0, fill: (_, nth) => this.#colour(`line${String(nth - 1)}`) } },
      hooks: {
        drawAxes: [(plot) => this.#drawRanges(plot)],
        setSeries: [
          (_, nth, { show }) => {
            const label = labels[(nth ?? 0) - 1] ?? "";
            if (show === false) this.#hidden.add(label);
            else if (show) this.#hidden.delete(label);
          },
        ],
      },
    };
  }

  #series(label: string, line: number): uPlot.Series {
    const colour = this.#colour(`line${String(line)}`);
    return {
      label,
      show: !this.#hidden.has(label),
      stroke: colour,
      width: 1.5,
      spanGaps: true,
      points: { size: 4, fill: colour, space: 12 },
      // The newest value at the cursor, or else the newest of all.
      value: (_plot, _y, _series, nth) => {
        const last = this.#picture.buckets.findLast(
          ([, lines], at) => at <= (nth ?? at) && lines[line],
        );
        const y = last?.[1][line]?.y;
        if (y === undefined) return "–";
        return this.#picture.unit === "%" ? `${y.toFixed(2)}%` : VALUE.format(y);
      },
    };
  }

  #each(plot: uPlot, visit: (line: number, x: number, summary: Summary) => void): void {
    for (const [x, lines] of this.#picture.buckets) {
      lines.forEach((summary, line) => {
        if (summary && plot.series[line + 1]?.show) visit(line, x, summary);
      });
    }
  }

  #range(plot: uPlot): uPlot.Range.MinMax {
    let [least, most] = [Infinity, -Infinity];
    this.#each(plot, (_line, _x, { min, max }) => {
      [least, most] = [Math.min(least, min), Math.max(most, max)];
    });
    return least > most ? [0, 1] : uPlot.rangeNum(least, most, 0.05, true);
  }

  #drawRanges(plot: uPlot): void {
    const paths = this.#picture.labels.map(() => new Path2D());
    const width = Math.min(3, plot.bbox.width / this.#picture.buckets.length);
    this.#each(plot, (line, x, { min, max }) => {
      if (min === max) return;
      const top = plot.valToPos(max, "y", true);
      paths[line]?.rect(
        plot.valToPos(x, "x", true) - width / 2,
        top,
        width,
        plot.valToPos(min, "y", true) - top,
      );
    });
    plot.ctx.save();
    plot.ctx.globalAlpha = 0.16;
    paths.forEach((path, line) => {
      plot.ctx.fillStyle = this.#colour(`line${String(line)}`);
      plot.ctx.fill(path);
    });
    plot.ctx.restore();
  }
}

/** Short, unless that would make two alike. */
function valueTicks(ticks: number[]): string[] {
  const brief = ticks.map(short);
  const isLarge = ticks.some((tick) => Math.abs(tick) >= 1e6);
  return isLarge && new Set(brief).size === ticks.length
    ? brief
    : ticks.map((tick) => VALUE.format(tick));
}

function timeTicks(ticks: number[], stepMs: number, timeZone: string): string[] {
  const hourMs = 3_600_000;
  const options: Intl.DateTimeFormatOptions = { timeZone };
  if (stepMs >= 3 * hourMs)
    Object.assign(options, { year: "numeric", month: "2-digit", day: "2-digit" });
  if (stepMs < 24 * hourMs) Object.assign(options, { hour: "2-digit", minute: "2-digit" });
  if (stepMs < 60_000) options.second = "2-digit";
  if (stepMs < 1000) options.fractionalSecondDigits = 3;
  // Sweden writes dates and times as ISO 8601 does, but for its decimal comma.
  const format = new Intl.DateTimeFormat("sv", options);
  return ticks.map((tick) => format.format(tick).replace(",", "."));
}
