// What ties the parts together: the choice of a layer, its link, the search and the theme.

/**
 * `centre` moves the graph to it, and `reveal` the window and the focus to its details.
 * `entry` is how it gets into the browser's history: "pushState", "replaceState" for a passing choice, or null.
 */
async function choose(node, { centre = true, reveal = false, entry = "pushState" } = {}) {
  if (!node) return;
  state.chosen = node;
  byId("missing").hidden = true;
  if (entry && hasAddress && location.hash !== `#${node.key}`) history[entry](null, "", `#${node.key}`);
  graph.repaint();
  if (centre) graph.centreOn(node);
  plot.mark();
  table.mark();
  await detail(node);
  if (reveal && node === state.chosen) bringIntoView(byId("detail"));
}

function bringIntoView(panel) {
  const { top } = panel.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 3) panel.scrollIntoView();
  panel.querySelector("h2").focus({ preventScroll: true });
}

/** The layer in the address; or else the first finding's, or the one that is nearest to being one. */
function followAddress() {
  const key = location.hash.slice(1);
  const worst = nodes.reduce((found, node) => ((node.shades[0] ?? -1) > (found.shades[0] ?? -1) ? node : found), nodes[0]);
  choose(byKey(key) ?? byKey(sheet.first) ?? worst, { reveal: Boolean(byKey(key)), entry: null });
  if (!key || byKey(key)) return;
  byId("missing").textContent = `This report has no ${key}, so another layer is shown.`;
  byId("missing").hidden = false;
  scrollTo(0, 0);
}

function matching(text) {
  const [, index, subgraph] = text.match(/^(?:layer (\d+))?(?: of )?(?:subgraph (\d+))?$/) ?? [];
  if (index || subgraph) {
    const inGraph = nodes.filter((node) => !node.isSource && node.subgraph === Number(subgraph ?? nodes[0].subgraph));
    return inGraph.filter((node) => !index || node.index === Number(index));
  }
  return [...nodes.filter((node) => place(node) === text.replace(/^layer /, "")), ...nodes.filter((node) => node.words.includes(text))];
}

function search() {
  const text = byId("search").value.trim().toLowerCase();
  state.matches = text ? new Set(matching(text)) : null;
  byId("found").textContent = state.matches ? `${state.matches.size} found` : "";
  graph.repaint();
  table.fill();
  choose(state.matches?.values().next().value, { entry: "replaceState" });
}

/** In a remark, the words for one layer become a link to it. */
function linkLayers(remark) {
  const parts = remark.textContent.split(/(\blayer \d+(?: of subgraph \d+)?)/);
  const link = (words) => matching(words)[0] && make("a", { href: `#${matching(words)[0].key}` }, words);
  remark.replaceChildren(...parts.map((part, i) => (i % 2 && link(part)) || part));
}

byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", (event) => {
  const found = [...(state.matches ?? [])];
  if (event.key === "Enter") choose(found.at((found.indexOf(state.chosen) + (event.shiftKey ? -1 : 1)) % found.length));
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  choose(byKey(link.getAttribute("href").slice(1)), { reveal: true });
});
addEventListener("hashchange", followAddress);
byId("theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};

document.querySelectorAll(".remarks li").forEach(linkLayers);
table.fill();
followAddress();
