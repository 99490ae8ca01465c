// One tensor's maps, by channel.

const maps = (() => {
  const VALUES = [[8, 29, 77], [87, 92, 109], [165, 156, 116], [254, 232, 56]];
  const ERRORS = [[0, 90, 160], [140, 190, 228], [247, 247, 247], [245, 170, 115], [184, 60, 0]];
  const NOT_FINITE = [204, 0, 204];

  /** Deflated bfloat16: all high bytes, and then all low ones. */
  async function unpack(text) {
    const packed = new Blob([Uint8Array.from(atob(text), (each) => each.charCodeAt(0))]);
    const bytes = new Uint8Array(await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
    const count = bytes.length / 2;
    return new Float32Array(Uint32Array.from({ length: count }, (_, i) => (bytes[i] << 24) | (bytes[count + i] << 16)).buffer);
  }

  function colour(stops, share) {
    const at = clamp(share, 0, 1) * (stops.length - 1);
    const low = Math.min(Math.floor(at), stops.length - 2);
    return stops[low].map((start, i) => start + (stops[low + 1][i] - start) * (at - low));
  }

  function paint(canvas, values, stops, low, high) {
    const picture = new ImageData(canvas.width, canvas.height);
    values.forEach((value, i) => {
      picture.data.set([...(Number.isFinite(value) ? colour(stops, high > low ? (value - low) / (high - low) : 0.5) : NOT_FINITE), 255], 4 * i);
    });
    canvas.getContext("2d").putImageData(picture, 0, 0);
  }

  function figure(name, stops, height, width) {
    const canvas = make("canvas", { width, height, role: "img", "aria-label": `Map: ${name}`, style: `aspect-ratio:${clamp(width / height, 1, 4)};max-height:220px` });
    const [low, high] = [make("span"), make("span")];
    const ramp = make("i", { class: "ramp", style: `background:linear-gradient(to right,${stops.map((stop) => `rgb(${stop})`)})` });
    const show = (values, from, to) => {
      paint(canvas, values, stops, from, to);
      [low.textContent, high.textContent] = [format(from), format(to)];
    };
    return { canvas, show, element: make("figure", {}, make("b", {}, name), canvas, make("figcaption", {}, low, ramp, high)) };
  }

  const largest = (values, measure) => values.reduce((top, value) => (Number.isFinite(value) ? Math.max(top, measure(value)) : top), -Infinity);

  function peakBars(view, peaks, allowed, pick) {
    const top = Math.max(allowed, largest(peaks, Math.abs)) || 1;
    const bar = (channel) => `M${channel + 0.1},1v${-Math.max(0.03, Number.isFinite(peaks[channel]) ? peaks[channel] / top : 1)}h0.8V1z`;
    const marked = make("path", { class: "marked" });
    const click = (event) => {
      const wanted = (event.offsetX / element.clientWidth) * peaks.length - 0.5;
      pick(view.channels.reduce((best, each) => (Math.abs(each - wanted) < Math.abs(best - wanted) ? each : best)));
    };
    const element = make("svg", { id: "peaks", class: "bars", viewBox: `0 0 ${peaks.length} 1`, preserveAspectRatio: "none", click, role: "img", "aria-label": "The largest error in each channel" },
      make("path", { class: "filled", d: [...peaks.keys()].map(bar).join("") }), marked);
    return { element, mark: (channel) => marked.setAttribute("d", bar(channel)) };
  }

  return async function (view) {
    const [count, height, width] = view.shape;
    const [data, cells] = [await unpack(view.packed), height * width];
    const figures = [...sheet.sides, "Error"].map((name, side) => figure(name, side < 2 ? VALUES : ERRORS, height, width));
    const blocked = view.block[0] * view.block[1] > 1;
    const idle = blocked ? `Each cell is the worst of ${view.block.join(" × ")} elements.` : "Point at a cell for its values.";
    const reading = make("p", { id: "reading", class: "hint" }, idle);
    const peaks = data.subarray(3 * count * cells);
    const label = (channel) => `${channel} (error ${format(peaks[channel])})`;
    const select = make("select", { id: "channel", change: () => pick(view.channels[select.selectedIndex]) }, view.channels.map((each) => make("option", { value: each }, label(each))));
    // Errors within the allowance stay pale and low.
    const allowed = Number.isFinite(view.worst[0][3]) ? view.worst[0][3] : 0;
    const bars = view.channels.length ? peakBars(view, peaks, allowed, pick) : null;
    let planes;

    function pick(channel) {
      const at = (select.selectedIndex = Math.max(0, view.channels.indexOf(channel)));
      planes = [0, 1, 2].map((side) => data.subarray((side * count + at) * cells, (side * count + at + 1) * cells));
      const both = [...planes[0], ...planes[1]];
      const [low, high, peak] = [-largest(both, (value) => -value), largest(both, (value) => value), Math.max(allowed, largest(planes[2], Math.abs))];
      figures.forEach((each, side) => each.show(planes[side], ...(side < 2 ? [low, high] : [-peak, peak])));
      if (bars) bars.mark(channel);
    }

    for (const { canvas } of figures) {
      canvas.onpointerleave = () => (reading.textContent = idle);
      canvas.onpointermove = (event) => {
        const row = clamp(Math.floor((event.offsetY / canvas.clientHeight) * height), 0, height - 1);
        const column = clamp(Math.floor((event.offsetX / canvas.clientWidth) * width), 0, width - 1);
        const where = view.wrapped && !blocked ? `Element ${row * width + column}` : `Row ${row * view.block[0]}, column ${column * view.block[1]}`;
        reading.textContent = `${where}: ${[...sheet.sides, "Error"].map((name, side) => `${name} ≈ ${format(planes[side][row * width + column])}`).join(", ")}`;
      };
    }
    pick(view.channels[0]);
    const kept = count < peaks.length ? ` The worst ${count} of ${peaks.length} have maps.` : "";
    const chooser = make("div", { class: "bar" }, make("label", {}, "Channel ", select), make("span", { class: "hint" }, `The largest error in each channel.${kept}`));
    return make("div", {}, bars ? [chooser, bars.element] : [], make("div", { class: "three" }, figures.map((each) => each.element)), reading);
  };
})();
