// What ties the parts together: the choice of a layer, its link, the search and the theme.

function choose(node, centre = true, reveal = false, link = true) {
  if (!node) return;
  state.chosen = node;
  // Inside a notebook's frame, the page has no address of its own.
  if (link && location.protocol !== "about:") history.replaceState(null, "", `#${node.key}`);
  graph.repaint();
  if (centre) graph.centreOn(node);
  plot.mark();
  table.mark();
  detail(node).then(() => reveal && byId("detail").scrollIntoView({ block: "nearest" }));
}

function search() {
  const text = byId("search").value.trim().toLowerCase();
  const numbered = nodes.filter((node) => place(node) === text);
  state.matches = text ? new Set([...numbered, ...nodes.filter((node) => node.words.includes(text))]) : null;
  byId("found").textContent = state.matches ? `${state.matches.size} found` : "";
  graph.repaint();
  table.fill();
  choose(state.matches?.values().next().value);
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
  choose(byKey(link.getAttribute("href").slice(1)), true, true);
});
addEventListener("hashchange", () => choose(byKey(location.hash.slice(1)), true, true));
byId("theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};

const worstNode = nodes.reduce((worst, node) => ((node.shades[0] ?? -1) > (worst.shades[0] ?? -1) ? node : worst), nodes[0]);
table.fill();
choose(byKey(location.hash.slice(1)) ?? byKey(sheet.first) ?? worstNode, true, false, false);
