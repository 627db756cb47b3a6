// Asks the server for something again and again, one request at a time, while the page is visible.

const RETRY_MS = 1000;
/** Whatever is being watched takes at most about a tenth of one of the server's cores. */
const REST_PER_WORK = 9;

/** Returns how long to rest. With Infinity, that is until it is woken. */
type Step = (signal: AbortSignal) => Promise<number>;

export function pace(leastMs: number, workMs: number): number {
  return Math.max(leastMs, REST_PER_WORK * workMs);
}

export class Poller {
  #running = new AbortController();
  #wake = (): void => undefined;

  /** `report` is given each step's error, or undefined if it had none. */
  constructor(
    private readonly step: Step,
    private readonly report: (error: unknown) => void,
  ) {}

  /** Drops any answer that is on its way, and asks at once. */
  start(): void {
    this.stop();
    this.#running = new AbortController();
    void this.#run(this.#running.signal);
  }

  stop(): void {
    this.#running.abort();
    this.#wake();
  }

  wake(): void {
    this.#wake();
  }

  async #run(signal: AbortSignal): Promise<void> {
    for (;;) {
      const { promise: rested, resolve } = Promise.withResolvers<undefined>();
      this.#wake = () => {
        resolve(undefined);
      };
      const [restMs, error] = await this.step(signal).then(
        (ms) => [ms, undefined] as const,
        (failure: unknown) => [RETRY_MS, failure] as const,
      );
      if (signal.aborted) return;
      this.report(error);
      if (restMs < Infinity) setTimeout(resolve, restMs);
      await rested;
      // A hidden page gets no frames.
      await new Promise(requestAnimationFrame);
      if (signal !== this.#running.signal || this.#running.signal.aborted) return;
    }
  }
}
