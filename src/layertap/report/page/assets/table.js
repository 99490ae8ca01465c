// All layers as a table that sorts, and that the search filters.

const table = (() => {
  const BATCH = 200;
  const SEVERITY = ["fault", "diverged", "unchecked", "unobserved", "not run", "rounding", "ok", "same", ""];
  const [head, body] = byId("layers").children;
  const figures = sheet.columns.map((name, at) => ({
    name,
    value: (node) => node.values[at],
    numeric: nodes.some((node) => typeof node.values[at] === "number"),
  }));
  const link = (node) => make("a", { href: `#${node.key}` }, node.operator ? place(node) || "input" : node.position);
  const columns = [
    { name: nodes[0]?.operator ? "Layer" : "Number", value: (node) => node.position, cell: (node) => make("td", {}, link(node)) },
    ...(nodes[0]?.operator ? [{ name: "Operator", value: (node) => node.operator }] : []),
    { name: "Status", value: (node) => SEVERITY.indexOf(node.status), cell: (node) => make("td", { class: `status ${classOf(node)}` }, node.status) },
    ...figures.filter(({ name }) => !name.startsWith("Limit")),
    { name: "Tensor", value: (node) => node.tensor, cell: (node) => make("td", { class: "name", title: node.tensor }, node.tensor) },
  ];
  let [by, direction, most] = [columns[0], 1, BATCH];

  function compare(first, second) {
    const [a, b] = [by.value(first), by.value(second)];
    return (a === null) - (b === null) || direction * (a < b ? -1 : a > b ? 1 : 0);
  }

  function row(node) {
    const cells = columns.map((column) => column.cell?.(node) ?? make("td", column.numeric ? { class: "number" } : {}, format(column.value(node))));
    return make("tr", { "data-position": node.position, click: () => choose(node, { reveal: true }) }, cells);
  }

  function fill() {
    const listed = [...(state.matches ?? nodes)].sort(compare);
    body.replaceChildren(...listed.slice(0, most).map(row));
    byId("more").hidden = listed.length <= most;
    byId("more").textContent = `Show more (${listed.length - most} left)`;
    columns.forEach((column) => column.header.setAttribute("aria-sort", column !== by ? "none" : direction > 0 ? "ascending" : "descending"));
    mark();
  }

  function mark() {
    for (const each of body.children) each.classList.toggle("chosen", nodes[each.dataset.position] === state.chosen);
  }

  for (const column of columns) {
    const click = () => {
      // The worst come first, and in decibels those are the lowest.
      [by, direction] = [column, column === by ? -direction : column.numeric && !column.name.includes("dB") ? -1 : 1];
      fill();
    };
    column.header = make("th", { scope: "col", class: column.numeric ? "number" : "" }, make("button", { type: "button", click }, column.name));
  }
  head.append(make("tr", {}, columns.map((column) => column.header)));
  byId("more").onclick = () => ((most *= 3), fill());
  return { fill, mark };
})();
