// One tensor's maps, by channel.

const maps = (() => {
  const VALUES = [[8, 29, 77], [87, 92, 109], [165, 156, 116], [254, 232, 56]];
  const ERRORS = [[0, 90, 160], [140, 190, 228], [247, 247, 247], [245, 170, 115], [184, 60, 0]];
  const NOT_FINITE = [204, 0, 204];
  const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

  /** The highest `width` bytes of float32 values, deflated: all first bytes, then all second ones, and so on. */
  async function unpack(text, width) {
    const packed = new Blob([Uint8Array.from(atob(text), (each) => each.charCodeAt(0))]);
    const bytes = new Uint8Array(await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
    const words = new Uint32Array(bytes.length / width);
    bytes.forEach((byte, i) => (words[i % words.length] |= byte << (24 - 8 * Math.floor(i / words.length))));
    return new Float32Array(words.buffer);
  }

  function colour(stops, share) {
    const at = clamp(share, 0, 1) * (stops.length - 1);
    const low = Math.min(Math.floor(at), stops.length - 2);
    return stops[low].map((start, i) => start + (stops[low + 1][i] - start) * (at - low));
  }

  /** A cell of null only fills up the last row, and stays clear. */
  function paint(canvas, values, stops, low, high) {
    const picture = new ImageData(canvas.width, canvas.height);
    values.forEach((value, i) => {
      if (value === null) return;
      picture.data.set([...(Number.isFinite(value) ? colour(stops, high > low ? (value - low) / (high - low) : 0.5) : NOT_FINITE), 255], 4 * i);
    });
    canvas.getContext("2d").putImageData(picture, 0, 0);
  }

  function figure(name, stops, height, width, written) {
    const canvas = make("canvas", { width, height, tabindex: 0, role: "img", "aria-label": `Map: ${name}. The arrows read its cells.`, style: `aspect-ratio:${clamp(width / height, 1, 4)};max-height:220px` });
    const [low, high, cursor] = [make("span"), make("span"), make("i", { class: "cell", hidden: "" })];
    const ramp = make("i", { class: "ramp", style: `background:linear-gradient(to right,${stops.map((stop) => `rgb(${stop})`)})` });
    const show = (values, from, to) => {
      paint(canvas, values, stops, from, to);
      [low.textContent, high.textContent] = [written(from), written(to)];
    };
    const mark = (at) => {
      cursor.hidden = !at;
      if (at) cursor.style.cssText = `top:${(100 * at[0]) / height}%;left:${(100 * at[1]) / width}%;height:${100 / height}%;width:${100 / width}%`;
    };
    const element = make("figure", {}, make("b", {}, name), make("div", { class: "map" }, canvas, cursor), make("figcaption", {}, low, ramp, high));
    return { canvas, show, mark, element };
  }

  const largest = (values, measure) => values.reduce((top, value) => (Number.isFinite(value) ? Math.max(top, measure(value)) : top), -Infinity);

  function peakBars(peaks, allowed, pick) {
    const top = Math.max(allowed, largest(peaks, Math.abs)) || 1;
    const bar = (channel) => `M${channel + 0.1},1v${-Math.max(0.03, Number.isFinite(peaks[channel]) ? peaks[channel] / top : 1)}h0.8V1z`;
    const marked = make("path", { class: "marked" });
    const click = (event) => {
      const { left, width } = element.getBoundingClientRect();
      pick(clamp(Math.floor(((event.clientX - left) / width) * peaks.length), 0, peaks.length - 1));
    };
    const element = make("svg", { id: "peaks", class: "bars", viewBox: `0 0 ${peaks.length} 1`, preserveAspectRatio: "none", click, role: "img", "aria-label": "The largest error in each channel" },
      make("path", { class: "filled", d: [...peaks.keys()].map(bar).join("") }), marked);
    return { element, mark: (channel) => marked.setAttribute("d", bar(channel)) };
  }

  /** Calls `read` with the row and column that is pointed at, tapped or reached by the arrows, or with null. */
  function listen(canvas, read) {
    let at = [0, 0];
    const go = (row, column) => read((at = [clamp(row, 0, canvas.height - 1), clamp(column, 0, canvas.width - 1)]));
    canvas.onpointermove = canvas.onpointerdown = (event) =>
      go(Math.floor((event.offsetY / canvas.clientHeight) * canvas.height), Math.floor((event.offsetX / canvas.clientWidth) * canvas.width));
    canvas.onpointerleave = (event) => event.pointerType === "mouse" && read(null);
    canvas.onfocus = () => read(at);
    canvas.onkeydown = (event) => {
      if (!STEPS[event.key] || isForTheBrowser(event)) return;
      event.preventDefault();
      go(at[0] + STEPS[event.key][0], at[1] + STEPS[event.key][1]);
    };
  }

  return async function (view, isWrong) {
    const [count, height, width] = view.shape;
    const [data, offsets] = await Promise.all([unpack(view.packed, view.bytes), unpack(view.offsets, 4)]);
    const [cells, names] = [height * width, [...sheet.sides, "Error"]];
    // Two bytes hold whole numbers up to 256, and two digits of any other.
    const written = (value) => (view.bytes === 4 ? format(value, 6) : format(Number.isInteger(value) && Math.abs(value) <= 256 ? value : Number(value.toPrecision(2))));
    const figures = names.map((name, side) => figure(name, side < 2 ? VALUES : ERRORS, height, width, written));
    const idle = view.block[0] * view.block[1] > 1 ? `Each cell is the worst of ${view.block.join(" × ")} elements.` : "Point at a cell, or use the arrows, for its values.";
    const reading = make("p", { id: "reading", class: "hint", "aria-live": "polite" }, idle);
    const peaks = data.subarray(3 * count * cells);
    const label = (channel) => `${channel} (error ${written(peaks[channel])})`;
    const select = make("select", { id: "channel", change: () => pick(view.channels[select.selectedIndex]) }, view.channels.map((each) => make("option", { value: each }, label(each))));
    const allowed = Number.isFinite(view.worst[0][3]) ? view.worst[0][3] : 0;
    const bars = view.channels.length ? peakBars(peaks, allowed, pick) : null;
    let [shown, planes] = [0, null];

    /** The row and column, in the tensor, of the element that a cell shows. */
    function origin(cell) {
      const offset = offsets[shown * cells + cell] ?? 0;
      return [Math.floor(cell / width) * view.block[0] + Math.floor(offset / view.block[1]), (cell % width) * view.block[1] + (offset % view.block[1])];
    }
    const position = (cell) => origin(cell)[0] * view.width + origin(cell)[1];
    const isReal = (cell) => !view.length || position(cell) < view.length;

    function pick(channel) {
      if (bars && !view.channels.includes(channel)) {
        reading.textContent = `Channel ${label(channel)} has no map. These are still of channel ${view.channels[shown]}.`;
        return;
      }
      shown = select.selectedIndex = Math.max(0, view.channels.indexOf(channel));
      const plane = (side) => data.subarray((side * count + shown) * cells, (side * count + shown + 1) * cells);
      planes = [0, 1, 2].map((side) => Array.from(plane(side), (value, cell) => (isReal(cell) ? value : null)));
      const both = [...planes[0], ...planes[1]];
      const [low, high] = [-largest(both, (value) => -value), largest(both, (value) => value)];
      // The errors of a layer that passed stay pale.
      const peak = Math.max(allowed, largest(planes[2], Math.abs)) * (isWrong ? 1 : 4);
      figures.forEach((each, side) => each.show(planes[side], ...(side < 2 ? [low, high] : [-peak, peak])));
      bars?.mark(channel);
      read(null);
    }

    function read(at) {
      const cell = at && at[0] * width + at[1];
      figures.forEach((each) => each.mark(at));
      if (!at || !isReal(cell)) {
        reading.textContent = at ? "Past the last element." : idle;
        return;
      }
      const where = view.length ? `Element ${position(cell)}` : `Row ${origin(cell)[0]}, column ${origin(cell)[1]}`;
      reading.textContent = `${where}: ${names.map((name, side) => `${name} ${view.bytes === 4 ? "" : "≈ "}${written(planes[side][cell])}`).join(", ")}`;
    }

    figures.forEach(({ canvas }) => listen(canvas, read));
    pick(view.channels[0]);
    const kept = count < peaks.length ? ` The worst ${count} of ${peaks.length} have maps.` : "";
    const chooser = make("div", { class: "bar" }, make("label", {}, "Channel ", select), make("span", { class: "hint" }, `The largest error in each channel.${kept}`));
    return make("div", {}, bars ? [chooser, bars.element] : [], make("div", { class: "three" }, figures.map((each) => each.element)), reading);
  };
})();
