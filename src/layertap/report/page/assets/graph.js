// The graph. dagre can't take thousands of layers, so it lays out one piece at a time, as each comes into view.

function drawnGraph(svg, own) {
  const [WIDTH, HEIGHT, GAP, PIECE, LONGEST_EDGE] = [196, 38, 20, 120, 12];
  const world = svg.appendChild(make("g"));
  const camera = { x: 0, y: 0, zoom: 1 };
  const spots = new Map();

  // Layers that only unpack weights would double the graph's width.
  const shown = new Set();
  for (const node of own) {
    const folded = node.status === "unobserved" && !node.after.some((at) => shown.has(nodes[at]));
    if (node.operator && !folded) shown.add(node);
  }
  const order = [...shown];
  const sources = (node) => node.after.map((at) => nodes[at]).filter((each) => shown.has(each));

  /** Runs of nodes, cut where the fewest edges cross. */
  function split() {
    const at = new Map(order.map((node, i) => [node, i]));
    const crossing = new Array(order.length + 1).fill(0);
    order.forEach((node, i) => sources(node).forEach((source) => (crossing[at.get(source) + 1]++, crossing[i + 1]--)));
    for (let i = 1; i < crossing.length; i++) crossing[i] += crossing[i - 1];
    const found = [];
    for (let start = 0, end = 1; start < order.length; start = end++) {
      while (end < order.length && end - start <= PIECE && order[end].subgraph === order[start].subgraph) end++;
      if (end - start > PIECE) for (let i = end; i > start + PIECE / 2; i--) if (crossing[i] < crossing[end]) end = i;
      const [members, ranks] = [order.slice(start, end), new Map()];
      for (const node of members) ranks.set(node, 1 + Math.max(0, ...sources(node).map((each) => ranks.get(each) ?? 0)));
      const titled = start > 0 && order[start - 1].subgraph !== order[start].subgraph;
      found.push({ members, ranks, titled, height: Math.max(...ranks.values()) * (HEIGHT + GAP) });
    }
    return found;
  }

  const pieces = split();
  const homes = new Map(pieces.flatMap((piece) => piece.members.map((node) => [node, piece])));

  function stack() {
    let top = 0;
    for (const piece of pieces) {
      piece.top = top += piece.titled ? 2 * HEIGHT : 0;
      top += piece.height;
    }
    return top;
  }

  function layOut(piece) {
    if (piece.layout) return;
    const layout = (piece.layout = new dagre.graphlib.Graph());
    layout.setGraph({ ranksep: GAP, nodesep: 16, edgesep: 14 }).setDefaultEdgeLabel(() => ({}));
    for (const node of piece.members) layout.setNode(node.key, { width: WIDTH, height: HEIGHT });
    for (const node of piece.members) {
      const near = sources(node).filter((each) => piece.ranks.get(node) - piece.ranks.get(each) <= LONGEST_EDGE);
      for (const source of near) layout.setEdge(source.key, node.key);
    }
    dagre.layout(layout);
    piece.left = -layout.graph().width / 2;
    piece.height = layout.graph().height + GAP;
    for (const node of piece.members) spots.set(node, layout.node(node.key));
    stack();
  }

  const centre = (node) => ({ x: spots.get(node).x + homes.get(node).left, y: spots.get(node).y + homes.get(node).top });

  function edge(piece, source, node) {
    const [to, route] = [spots.get(node), piece.layout.edge(source.key, node.key)];
    if (route) {
      const bends = route.points.slice(1, -1);
      const points = [spots.get(source), ...bends, to];
      const curves = bends.map((bend, i) => `Q${bend.x},${bend.y} ${(bend.x + points[i + 2].x) / 2},${(bend.y + points[i + 2].y) / 2}`);
      return make("path", { class: "edge", d: `M${points[0].x},${points[0].y}${curves.join("")}L${to.x},${to.y}` });
    }
    const gap = pieces.indexOf(piece) - pieces.indexOf(homes.get(source));
    if (gap > 1) return make("path", { class: "edge far", d: `M${to.x},${to.y}l${WIDTH * 0.7},${-HEIGHT}` }, make("title", {}, source.tensor));
    const from = { x: centre(source).x - piece.left, y: centre(source).y - piece.top };
    const bow = to.y - from.y > 1.5 * (HEIGHT + GAP) ? WIDTH : 0;
    return make("path", { class: "edge", d: `M${from.x},${from.y}C${from.x + bow},${from.y} ${to.x + bow},${to.y} ${to.x},${to.y}` });
  }

  function draw(piece) {
    pieces.slice(Math.max(0, pieces.indexOf(piece) - 1), pieces.indexOf(piece) + 1).forEach(layOut);
    const edges = piece.members.flatMap((node) => sources(node).map((source) => edge(piece, source, node)));
    const boxes = piece.members.map((node) => {
      const { x, y } = spots.get(node);
      const sign = isFaulty(node) ? "✕ " : node.status === "unchecked" ? "? " : "";
      return (node.box = make("g", { transform: `translate(${x},${y})`, "data-position": node.position },
        make("title", {}, node.tensor),
        make("rect", { x: -WIDTH / 2, y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: node.index == null ? HEIGHT / 2 : 6 }),
        make("text", { class: "title", y: -2 }, `${sign}${place(node)} ${shorten(node.operator, 18)}`),
        make("text", { y: 12 }, shorten(node.tensor, 26))));
    });
    const title = piece.titled && make("text", { x: -piece.left - WIDTH / 2, y: -10 }, `Subgraph ${piece.members[0].subgraph}`);
    piece.element = make("g", {}, title, edges, boxes);
    paint(piece);
  }

  function paint(piece) {
    for (const node of piece.element ? piece.members : []) {
      const dim = state.matches && !state.matches.has(node);
      node.box.setAttribute("class", `node ${classOf(node)} ${node === state.chosen || node.key === state.chosen?.partner ? "chosen" : ""} ${dim ? "dim" : ""}`);
      node.box.style.setProperty("--amount", node.shades[byId("colouring").selectedIndex] ?? 0);
    }
  }

  function show() {
    const { width, height } = svg.getBoundingClientRect();
    const reach = height / 2 / camera.zoom;
    const margin = Math.max(0, reach - GAP);
    camera.y = clamp(camera.y, margin, Math.max(margin, stack() - margin));
    const visible = pieces.filter((piece) => piece.top - HEIGHT < camera.y + reach && piece.top + piece.height > camera.y - reach);
    visible.filter((piece) => !piece.element).forEach(draw);
    for (const piece of pieces.filter((each) => each.element)) {
      piece.element.setAttribute("transform", `translate(${piece.left},${piece.top})`);
      if (!visible.includes(piece)) piece.element.remove();
    }
    // Later pieces go underneath, so that their edges start behind the earlier ones' boxes.
    if (visible.some((piece) => !piece.element.isConnected)) world.replaceChildren(...visible.map((piece) => piece.element).reverse());
    world.setAttribute("transform", `translate(${width / 2},${height / 2}) scale(${camera.zoom}) translate(${-camera.x},${-camera.y})`);
  }

  function move(across, down, factor = 1) {
    camera.x += across / camera.zoom;
    camera.y += down / camera.zoom;
    camera.zoom = clamp(camera.zoom * factor, 0.08, 3);
    show();
  }

  let drag = null;
  svg.addEventListener("pointerdown", (event) => {
    drag = { distance: 0, x: event.clientX, y: event.clientY, target: event.target.closest(".node") };
    svg.setPointerCapture(event.pointerId);
  });
  svg.addEventListener("pointermove", (event) => {
    if (!drag) return;
    const [across, down] = [drag.x - event.clientX, drag.y - event.clientY];
    Object.assign(drag, { x: event.clientX, y: event.clientY, distance: drag.distance + Math.hypot(across, down) });
    move(across, down);
  });
  svg.addEventListener("pointerup", () => {
    if (drag?.target && drag.distance < 5) choose(nodes[drag.target.dataset.position], { centre: false });
    drag = null;
  });
  svg.addEventListener("pointercancel", () => (drag = null));
  svg.addEventListener("wheel", (event) => {
    const [isZoom, before] = [event.ctrlKey || event.metaKey, camera.y];
    if (isZoom) move(0, 0, Math.exp(-event.deltaY / 300));
    else move(event.deltaX, event.deltaY);
    // At an end of the graph, the wheel goes on to scroll the page.
    if (isZoom || camera.y !== before || Math.abs(event.deltaX) > Math.abs(event.deltaY)) event.preventDefault();
  }, { passive: false });
  svg.addEventListener("keydown", (event) => {
    if (isForTheBrowser(event)) return;
    const step = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] }[event.key];
    const factor = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 }[event.key];
    if (factor) move(0, 0, factor);
    else if (!step) return;
    else if (event.shiftKey || step[0]) move(step[0] * 80, step[1] * 80);
    else choose(order[clamp(order.indexOf(state.chosen) + step[1], 0, order.length - 1)], { entry: "replaceState" });
    event.preventDefault();
  });

  if (order.length) new ResizeObserver(show).observe(svg);

  function centreOn(node) {
    if (!homes.has(node)) return;
    if (!homes.get(node).element) draw(homes.get(node));
    Object.assign(camera, centre(node));
    show();
  }
  return { isEmpty: !order.length, zoom: (factor) => move(0, 0, factor), repaint: () => pieces.forEach(paint), centreOn };
}

// The model's graph, with its source's beside it if there is one.
const graph = (() => {
  const all = [drawnGraph(byId("graph"), nodes.filter((node) => !node.isSource))];
  if (byId("source-graph")) all.push(drawnGraph(byId("source-graph"), nodes.filter((node) => node.isSource)));
  byId("zoom-in").onclick = () => all.forEach((each) => each.zoom(1.4));
  byId("zoom-out").onclick = () => all.forEach((each) => each.zoom(1 / 1.4));

  function repaint() {
    const [, low, high] = sheet.colourings[byId("colouring").selectedIndex];
    byId("graph-legend").replaceChildren(make("span", {}, low, make("i", { class: "ramp" }), high));
    all.forEach((each) => each.repaint());
  }
  byId("colouring").append(...sheet.colourings.map(([name]) => make("option", {}, name)));
  byId("colouring").onchange = repaint;

  if (all[0].isEmpty) {
    byId("stage").hidden = byId("colours").hidden = true;
    byId("graph-panel").parentElement.classList.add("flat");
  }

  /** On the node, and in the other graph on its twin. */
  function centreOn(node) {
    for (const each of all) [node, byKey(node.partner)].forEach(each.centreOn);
  }
  return { repaint, centreOn };
})();
