// All that is known about the chosen layer.

const detail = (() => {
  const cell = (kind, text) => make("td", { class: kind }, text);
  const grid = (names, rows) => make("div", { class: "scroll" }, make("table", {}, names, rows.map((cells) => make("tr", {}, cells))));

  /** Bars go by the root of their count, so that a few wrong elements show beside many right ones. */
  function histogram(name, low, high, filled, outlined) {
    const top = Math.sqrt(Math.max(1, ...filled, ...(outlined ?? [])));
    const steps = (counts) => `M0,1${counts.map((count, bin) => `V${1 - (count && Math.max(0.03, Math.sqrt(count) / top))}H${bin + 1}`).join("")}V1`;
    return make("figure", {}, make("b", {}, name),
      make("svg", { class: "bars", viewBox: `0 -0.02 ${filled.length} 1.02`, preserveAspectRatio: "none", role: "img", "aria-label": `Histogram: ${name}` },
        make("path", { class: "filled", d: steps(filled) }), outlined && make("path", { class: "outline", d: steps(outlined) })),
      make("figcaption", {}, make("span", {}, format(low)), make("span", {}, format(high))));
  }

  function worst(view) {
    const allowed = view.worst.some((each) => each[3] !== null);
    const names = [...sheet.sides, "Error", ...(allowed ? ["Allowance"] : [])];
    const rows = view.worst.map(([at, exact, seen, allowance]) => {
      const figures = [format(exact, 7), format(seen, 7), format(asNumber(seen) - asNumber(exact)), ...(allowed ? [format(allowance)] : [])];
      return [cell("", `[${at.join(", ")}]`), ...figures.map((text) => cell("number", text))];
    });
    return grid(make("tr", {}, make("th", {}, "Position"), names.map((name) => make("th", { class: "number" }, name))), rows);
  }

  async function values(node) {
    const view = node.view;
    if (!view) {
      const why = nodes.filter((each) => each.view).length > nodes.length / 2 || isFaulty(node) ? "It has no values that can be laid over each other." : "For maps of every layer, use --html, or details=True in Python.";
      return node.values[0] === null ? [] : [make("p", { class: "hint" }, why)];
    }
    const [exact, seen, errors] = view.histograms;
    return [
      make("h3", {}, `Sample ${view.sample}${view.unit === "steps" ? ", in stored values" : ""}`),
      await maps(view, isFaulty(node)),
      make("div", { class: "two" },
        histogram(`${sheet.sides[1]} (filled) and ${sheet.sides[0]} (line)`, ...view.value_range, seen, exact),
        histogram("Error", -view.error_peak, view.error_peak, errors)),
      make("h3", {}, "Worst elements"),
      worst(view),
    ];
  }

  function copyButton(node) {
    const address = `${location.href.split("#")[0]}#${node.key}`;
    const button = make("button", { id: "copy", type: "button" }, "Copy link");
    button.onclick = async () => {
      try {
        await navigator.clipboard.writeText(address);
        button.textContent = "Copied";
      } catch {
        // A page that is served without TLS has no clipboard.
        prompt("Copy this link:", address);
      }
    };
    return button;
  }

  return async function (node) {
    const title = node.index == null ? node.tensor : `Layer ${place(node)}: ${node.operator}`;
    const figures = sheet.columns.map((name, column) => node.values[column] !== null && !name.startsWith("Limit") && make("div", {}, make("span", { class: "hint" }, name), make("b", {}, format(node.values[column]))));
    const tensors = (node.tensors ?? []).map(([side, name, text]) => [cell("hint", side), make("td", { class: "name", title: name }, name), cell("wraps", text)]);
    const parts = [
      make("div", { class: "bar" }, make("h2", { tabindex: -1 }, title, " ", make("span", { class: `status ${classOf(node)}` }, node.status)),
        node.partner && make("a", { href: `#${node.partner}` }, node.isSource ? "In the converted model" : "In the source"),
        hasAddress && copyButton(node)),
      make("div", { class: "figures" }, figures),
      make("dl", {}, node.facts.flatMap(([label, text]) => [make("dt", {}, label), make("dd", { class: label.toLowerCase() }, text)])),
      make("ul", { class: "links" }, (node.links ?? []).map(([words, key]) => make("li", {}, make("a", { href: `#${key}` }, words)))),
      ...(await values(node)),
      ...(tensors.length ? [make("h3", {}, "Tensors"), grid(null, tensors)] : []),
    ];
    if (node === state.chosen) byId("detail").replaceChildren(...parts);
  };
})();
