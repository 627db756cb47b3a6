// Light or dark: as the system is, unless the user has chosen the other.

const CHOSEN = "tabletide.theme";
const system = matchMedia("(prefers-color-scheme: dark)");

const usual = (): string => (system.matches ? "dark" : "light");

function apply(): void {
  document.documentElement.dataset.theme = localStorage.getItem(CHOSEN) ?? usual();
  dispatchEvent(new Event("theme"));
}

export function toggleTheme(): void {
  const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (other === usual()) localStorage.removeItem(CHOSEN);
  else localStorage.setItem(CHOSEN, other);
  apply();
}

system.addEventListener("change", apply);
apply();
