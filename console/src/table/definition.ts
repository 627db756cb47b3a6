// What a table was made with.

import { h } from "../dom";
import { count, counted, size } from "../format";
import type { TableInfo } from "../overview";
import { kind, listing, section } from "../parts";

export function definition(info: TableInfo): HTMLElement[] {
  const { view, retain_rows, retain_bytes, retain_seconds } = info;
  const retention = [
    retain_rows !== null && counted(retain_rows, "row"),
    retain_bytes !== null && size(retain_bytes),
    retain_seconds !== null && counted(retain_seconds, "second"),
  ];
  const settings: [string, string | null | undefined][] = [
    ["Storage", kind(info)],
    ["Raft group", info.raft_group?.toString()],
    ["Filter column", info.filter_column],
    ["Time column", info.time_column],
    ["Drops duplicates of", info.dedupe_on.join(", ")],
    ["Retains", retention.filter(Boolean).join(", ")],
    ["Key", view?.key.join(", ")],
    ["Rows that came too late", view && count(view.late_rows)],
  ];
  const given = settings.flatMap(([name, value]) =>
    value ? [h("dt", {}, name), h("dd", {}, value)] : [],
  );
  return [
    ...(view ? [section("Statement", h("pre", {}, view.sql))] : []),
    section("Settings", h("dl", {}, ...given)),
    section(
      "Columns",
      listing(
        info.columns,
        ["Name", ({ name }) => name],
        ["Type", ({ type }) => h("code", {}, type)],
      ),
    ),
  ];
}
