// Axes, the roofline, and the clock and power that `run` sampled.

const HOLLOW = { fill: "var(--paper)", stroke: "var(--quiet)" };

const logScale = (low, high, fromPx, toPx) => (value) =>
  fromPx + (toPx - fromPx) * Math.log(Math.min(Math.max(value, low), high) / low) / Math.log(high / low);
const decades = (low, high) =>
  Array.from({ length: Math.round(Math.log10(high / low)) + 1 }, (_, i) => +(low * 10 ** i).toPrecision(1));

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((multiple) => multiple * power >= least);
}

/** [low, high, ticks] of a logarithmic axis that holds the values. */
function logAxis(values) {
  const [low, high] = [Math.min(...values) / 1.15, Math.max(...values) * 1.15];
  if (high / low < 2.5) {
    const every = roundStep((high - low) / 7), first = Math.ceil(low / every);
    return [low, high, Array.from({ length: Math.floor(high / every) - first + 1 }, (_, i) => +((first + i) * every).toPrecision(4))];
  }
  const steps = high / low > 300 ? [1] : high / low > 8 ? [1, 2, 5] : [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8];
  const ticks = decades(10 ** Math.floor(Math.log10(low)), 10 ** Math.ceil(Math.log10(high)))
    .flatMap((decade) => steps.map((step) => +(step * decade).toPrecision(2)));
  return [low, high, ticks.filter((tick) => tick >= low && tick <= high)];
}

const gridLine = (fromPx, toPx, y, label) =>
  [svg("line", { class: "grid", x1: fromPx, x2: toPx, y1: y, y2: y }), svg("text", { x: fromPx - 8, y: y + 4, "text-anchor": "end" }, label)];

/** Draws into a box whenever its width changes. */
function chart(label, heightPx, draw) {
  const box = html("div", { style: { height: `${heightPx}px` } });
  return onWidth(box, (widthPx) =>
    box.replaceChildren(svg("svg", { viewBox: `0 0 ${widthPx} ${heightPx}`, role: "group", "aria-label": label }, draw(widthPx))));
}

/**
 * Puts each point's text at the nearest place that is free, with a line to it if that is far.
 * A point is {x, y, r, text}. The first ones choose first, and those with no text are only avoided.
 */
function labelPoints(points, widthPx, heightPx) {
  const LETTER_PX = 7, LINE_PX = 15;
  const taken = points.map(({ x, y, r }) => [x - r, y - r, x + r, y + r]);
  const isFree = ([left, top, right, bottom]) => left >= 0 && right <= widthPx && top >= 14 && bottom <= heightPx &&
    taken.every((box) => left > box[2] || right < box[0] || top > box[3] || bottom < box[1]);
  return points.map(({ x, y, r, text }) => {
    if (!text) return null;
    const textPx = LETTER_PX * text.length;
    for (const lines of [0, -1, 1, -2, 2, -3, 3, -4, 4, -5, 5, -6, 6, -7, 7]) {
      for (const side of [1, -1]) {
        const fromX = x + side * (r + 5 + 4 * Math.abs(lines)), atY = y + (LINE_PX + 1) * lines, left = side > 0 ? fromX : fromX - textPx;
        const box = [left, atY - LINE_PX / 2, left + textPx, atY + LINE_PX / 2];
        if (!isFree(box)) continue;
        taken.push(box);
        return [lines !== 0 && svg("line", { class: "leader", x1: x, y1: y, x2: fromX - 2 * side, y2: atY }),
          svg("text", { class: "label", x: fromX, y: atY + 4, "text-anchor": side > 0 ? "start" : "end" }, text)];
      }
    }
    return null;
  });
}

function roofline(ops, gpu, totalUs, onPick) {
  const HEIGHT_PX = 400, MIN_INTENSITY = 0.01, MIN_TFLOP_S = 0.001;
  // An op that only moves data has no arithmetic to place it by, so it stands at the left edge.
  const points = ops.filter((op) => op.bytes > 0 && op.gb_s > 0 && op.time_us > 3e-4 * totalUs).map((op) => {
    const intensity = Math.max(op.flop / op.bytes, MIN_INTENSITY);
    return { op, intensity, tflopS: intensity * op.gb_s / 1e3 };
  });
  if (!gpu || sum(points.map(({ op }) => op.time_us)) < 0.15 * totalUs) return null;
  const roofs = [["fp32", gpu.fp32_tflops], ["tf32", gpu.tf32_tflops], ["16-bit", gpu.fp16_tflops],
    ["fp8", points.some((point) => point.tflopS > gpu.fp16_tflops) && gpu.fp8_tflops]].filter(([, peak]) => peak > 0);
  const tbS = gpu.memory_gb_s / 1e3, top = 10 ** Math.ceil(Math.log10(1.3 * Math.max(...roofs.map(([, peak]) => peak))));
  const bottom = Math.max(10 ** Math.floor(Math.log10(Math.min(...points.map((p) => p.tflopS), 1))), MIN_TFLOP_S);

  const radiusOf = (op) => 3 + 36 * Math.sqrt(op.time_us / totalUs);
  // Ops of one name often differ only in their shapes, so only the largest of each is named.
  const named = points.filter(({ op }, i) => op.time_us > 0.01 * totalUs && points.findIndex((first) => first.op.name === op.name) === i).slice(0, 10);

  const plot = chart("Roofline", HEIGHT_PX, (widthPx) => {
    const x = logScale(MIN_INTENSITY, 1e4, 56, widthPx - 24), y = logScale(bottom, top, HEIGHT_PX - 42, 24);
    const from = Math.max(MIN_INTENSITY, bottom / tbS);
    const point = ({ op, intensity, tflopS }) => {
      const label = `${op.name} ${op.shapes}: ${percent(op.time_us / totalUs)} of GPU time, at ${percent(op.roof_fraction)} of its roofline`;
      return svg("circle", {
        class: "point", cx: x(intensity), cy: y(tflopS), r: radiusOf(op),
        style: op.limit === "latency" ? HOLLOW : { fill: `var(--${op.limit === "compute" ? "compute" : "memory"})` },
        role: "link", "aria-label": label, tabindex: op.time_us > 0.02 * totalUs ? 0 : -1,
        onclick: () => onPick(op), onkeydown: (event) => event.key === "Enter" && onPick(op),
      }, svg("title", {}, label));
    };
    return [
      decades(MIN_INTENSITY, 1e4).map((tick) => [
        svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: y(top), y2: y(bottom) }),
        svg("text", { x: x(tick), y: y(bottom) + 18, "text-anchor": "middle" }, String(tick))]),
      decades(bottom, top).map((tick) => [
        svg("line", { class: "grid", x1: x(0), x2: x(1e4), y1: y(tick), y2: y(tick) }),
        svg("text", { x: x(0) - 16, y: y(tick) + 4, "text-anchor": "end" }, String(tick))]),
      svg("text", { x: x(10), y: HEIGHT_PX - 4, "text-anchor": "middle" }, "Arithmetic intensity (FLOP/byte)"),
      svg("text", { x: 0, y: 11 }, "TFLOP/s"),
      roofs.map(([, peak]) =>
        svg("path", { class: "roof", d: `M${x(from)} ${y(from * tbS)}L${x(peak / tbS)} ${y(peak)}H${x(1e4)}` })),
      points.map(point),
      labelPoints(points.map((one) =>
        ({ x: x(one.intensity), y: y(one.tflopS), r: radiusOf(one.op), text: named.includes(one) && one.op.name.replace(/^aten::_?/, "").slice(0, 28) })), widthPx - 24, y(bottom)),
      roofs.map(([name, peak]) => svg("text", { x: x(1e4) - 4, y: y(peak) + (name === "tf32" ? 13 : -3), "text-anchor": "end" }, `${name} ${count(peak)}`)),
      svg("text", { x: x(14) - 10, y: y(14 * tbS) - 6, "text-anchor": "end" }, `${count(gpu.memory_gb_s)} GB/s`),
    ];
  });
  return section("Roofline",
    "Each point is an op, sized by its time; a hollow one is too short to reach either limit. One near the roofline gains only from less work or lower precision. Click one to see its row.",
    plot, legend([["compute", "Compute-bound"], ["memory", "Memory-bound"]]));
}

function powerChart(samples) {
  if (samples.length < 2) return null;
  const [firstS, lastS] = [samples[0].time_s, samples.at(-1).time_s];
  const strip = (key, name, unit) => chart(name, 74, (widthPx) => {
    const most = Math.max(...samples.map((sample) => sample[key]), 1);
    const place = (sample) => `${100 + (widthPx - 100) * (sample.time_s - firstS) / (lastS - firstS || 1)},${66 - 56 * sample[key] / most}`;
    return [
      svg("text", { x: 0, y: 14 }, `${count(most)} ${unit}`), svg("text", { x: 0, y: 42 }, name), svg("text", { x: 0, y: 70 }, "0"),
      [10, 66].map((y) => svg("line", { class: "grid", x1: 100, x2: widthPx, y1: y, y2: y })),
      svg("polyline", { points: samples.map(place).join(" "), class: "curve" }),
    ];
  });
  return [html("p", { class: "note" }, `Over ${figure(lastS - firstS)} s around the recording.`), strip("sm_mhz", "Clock", "MHz"), strip("power_w", "Power", "W")];
}

function powerDetails(power, samples = []) {
  return power && more("Clock and power", facts([
    [power.measured ? "Power" : "Power, modelled", `${count(power.power_w)} W`], ["Energy per step", `${figure(power.energy_j)} J`],
    power.sm_mhz !== null && ["SM clock", `${count(power.sm_mhz)} MHz`],
  ]), powerChart(samples));
}
