// What the address bar says to show. Opening a link never runs a statement.

export interface Route {
  page: string;
  /** For the page of a table or of messages. */
  subject: string;
  parameters: URLSearchParams;
}

export function currentRoute(): Route {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  const parameters = new URLSearchParams(query.join("?"));
  const subject = parameters.get("name")?.replace(/^\/?/, "/") ?? "";
  return { page: path.slice(1), subject, parameters };
}

export function link(page: string, parameters: Record<string, string> = {}): string {
  const given = Object.entries(parameters).filter(([, value]) => value !== "");
  const query = new URLSearchParams(given).toString().replaceAll("%2F", "/");
  return `#/${page}${query && "?"}${query}`;
}
