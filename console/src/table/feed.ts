// What keeps a table's grid filled.

/** The least time from one answer to the next request, while rows are live. */
export const FRAME_MS = 80;

/** The table and the filter, as the server takes them. */
export interface Source {
  table: string;
  where: string;
}

export interface Feed {
  /** Fetches what the grid lacks, and returns how long to rest. */
  step(signal: AbortSignal): Promise<number>;
  /** Whether the rows on screen, or those just beyond, have yet to be fetched. */
  isLacking(): boolean;
  setLive(isLive: boolean): void;
  /** Where the rows on screen are in the table. */
  describe(): string;
  /** Whether it knows that no row passes. */
  isEmpty(): boolean;
}
