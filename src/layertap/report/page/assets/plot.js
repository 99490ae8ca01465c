// The figures of all layers, in the order that they run.

const plot = (() => {
  const [LEFT, TOP, BOTTOM] = [52, 16, 22];
  const svg = byId("plot");
  const points = nodes.filter((node) => node.values.some((value) => value !== null));
  const cursor = make("rect", { class: "cursor", y: 0 });
  const scaled = (value) => (sheet.logarithmic ? Math.log10(value) : value);
  let step = 1;

  function axis() {
    const all = sheet.marks.flatMap(([column]) => points.map((node) => scaled(node.values[column] ?? NaN))).filter((value) => Number.isFinite(value) && value > -30).sort((a, b) => a - b);
    // A float32 model allows 1e-38 on an exact zero, which would flatten all the rest.
    const [unit, floor] = sheet.logarithmic ? [1, (all.at(-1) ?? 0) - 12] : [10, -60];
    const low = Math.floor(Math.max(floor, all[0] ?? 0) / unit) * unit;
    const high = Math.max(low + unit, Math.ceil(Math.min(all.at(-1) ?? 0, sheet.logarithmic ? Infinity : 80) / unit) * unit);
    return { low, high, tick: unit * Math.ceil((high - low) / unit / 5) };
  }

  function draw() {
    const { width, height } = svg.getBoundingClientRect();
    if (width <= LEFT) return;
    const { low, high, tick } = axis();
    step = (width - LEFT) / points.length;
    const x = (i) => (LEFT + (i + 0.5) * step).toFixed(1);
    const level = (value) => (TOP + ((high - clamp(value, low, high)) / (high - low)) * (height - TOP - BOTTOM)).toFixed(1);
    const parts = [cursor];
    for (let value = low; value <= high; value += tick) {
      parts.push(make("path", { class: "grid", d: `M${LEFT},${level(value)}H${width}` }));
      parts.push(make("text", { x: LEFT - 6, y: +level(value) + 4, "text-anchor": "end" }, sheet.logarithmic ? `${value === low ? "≤" : ""}${format(10 ** value)}` : value));
    }
    for (let i = 0; i < points.length; i += Math.ceil(60 / step)) {
      parts.push(make("text", { x: x(i), y: height - 4, "text-anchor": "middle" }, points[i].operator ? place(points[i]) || "in" : i));
    }
    for (const [column, mark] of sheet.marks) {
      const known = points.map((node, i) => [i, node.values[column], node]).filter(([, value]) => value !== null && !Number.isNaN(value));
      const spots = known.map(([i, value, node]) => ({ x: x(i), y: level(scaled(value)), node }));
      const path = {
        dot: () => spots.filter(({ node }) => !isFaulty(node)).map(({ x, y }) => `M${x},${y}h0`),
        line: () => spots.map(({ x, y }, i) => `${i ? "L" : "M"}${x},${y}`),
        limit: () => spots.map(({ x, y }, i) => `${y === spots[i - 1]?.y ? "L" : "M"}${x - step / 2},${y}h${step}`),
      }[mark]();
      parts.push(make("path", { class: mark, d: path.join(""), style: mark === "dot" ? `stroke-width:${clamp(step, 2, 7)}` : "" }));
      const faults = mark === "dot" ? spots.filter(({ node }) => isFaulty(node)) : [];
      parts.push(make("path", { class: "cross", d: faults.map(({ x, y }) => `M${x - 4},${y - 4}l8,8m0,-8l-8,8`).join("") }));
    }
    svg.replaceChildren(...parts, make("title"));
    cursor.setAttribute("height", height - BOTTOM);
    mark();
  }

  function mark() {
    const [at, width] = [points.indexOf(state.chosen), clamp(step, 4, 28)];
    cursor.setAttribute("x", LEFT + (at + 0.5) * step - width / 2);
    cursor.setAttribute("width", at < 0 ? 0 : width);
  }

  /** Where layers are closer than pixels, a fault within reach is the one that is meant. */
  function under(event) {
    const at = Math.floor((event.clientX - svg.getBoundingClientRect().left - LEFT) / step);
    const reach = Math.floor(6 / step);
    return points.slice(Math.max(0, at - reach), at + reach + 1).find(isFaulty) ?? points[clamp(at, 0, points.length - 1)];
  }

  svg.addEventListener("click", (event) => choose(under(event)));
  svg.addEventListener("pointermove", (event) => {
    const node = under(event);
    const figures = sheet.columns.map((name, column) => `${name}: ${format(node.values[column])}`);
    svg.lastChild.textContent = [`${place(node)} ${node.operator ?? node.tensor}`, ...figures].join("\n");
  });
  svg.addEventListener("keydown", (event) => {
    const change = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (change && !isForTheBrowser(event)) choose(points[clamp(points.indexOf(state.chosen) + change, 0, points.length - 1)], { entry: "replaceState" });
  });

  const key = (kind, name) => {
    const d = { dot: "M10,6h0", cross: "M6,2l8,8m0,-8l-8,8" }[kind] ?? "M0,6h20";
    return make("span", {}, make("svg", { width: 20, height: 12 }, make("path", { class: kind, d })), name);
  };
  byId("plot-title").textContent = sheet.plot;
  byId("plot-legend").append(...sheet.marks.toReversed().map(([column, kind]) => key(kind, sheet.columns[column])));
  if (points.some(isFaulty)) byId("plot-legend").append(key("cross", points.find(isFaulty).status === "fault" ? "Fault" : "Diverged"));
  if (points.length) new ResizeObserver(draw).observe(svg);
  else byId("plot-panel").hidden = true;
  return { mark };
})();
