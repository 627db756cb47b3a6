// Bundles the console into dist/, which the HTTP door embeds.
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const BUNDLED = ["@uwdata/flechette", "regular-table", "uplot"];

await build({
  entryPoints: ["src/main.ts", "src/style.css", "src/index.html", "src/icon.svg"],
  loader: { ".html": "copy", ".svg": "copy" },
  outdir: "dist",
  bundle: true,
  minify: true,
  format: "esm",
  logLevel: "warning",
});

const licence = (name) => {
  const folder = `node_modules/${name}`;
  const file = readdirSync(folder).find((entry) => entry.startsWith("LICENSE"));
  return `${name}\n\n${readFileSync(`${folder}/${file}`, "utf8")}`;
};
writeFileSync("dist/licences.txt", BUNDLED.map(licence).join("\n\n"));
