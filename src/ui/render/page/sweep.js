// A what-if's choices, as a curve.

/** Choices stand in their order, evenly spaced. Each measure has a strip of its own, from zero. */
function sweepCurves(variants, withEnergy) {
  const HEIGHT_PX = 190, LEFT_PX = 72, runs = variants.filter((variant) => variant.step_ms > 0);
  if (runs.length < 2) return null;
  const measures = [["Step, with its range", "step_ms", duration], ["Tokens/s", "tokens_per_s", count],
    ["Scaling efficiency", "efficiency", percent],
    withEnergy && ["Energy per step", "energy_j", (joules) => `${figure(joules)} J`]].filter(Boolean);
  const strip = ([title, key, format]) => html("div", {}, html("b", {}, title), chart(title, HEIGHT_PX, (widthPx) => {
    const rangeFor = (variant) => (key === "step_ms" ? variant.step_ms_range : [variant[key], variant[key]]);
    const largest = Math.max(...runs.map((variant) => rangeFor(variant)[1])), every = roundStep(largest / 4), ticks = Math.ceil(largest / every);
    const slotPx = (widthPx - LEFT_PX) / runs.length, labelEvery = Math.ceil(7 * Math.max(...runs.map(({ name }) => name.length)) / slotPx);
    const x = (index) => LEFT_PX + slotPx * (index + 0.5), y = (value) => HEIGHT_PX - 24 - (HEIGHT_PX - 46) * value / (ticks * every);
    return [
      Array.from({ length: ticks + 1 }, (_, i) => gridLine(LEFT_PX, widthPx, y(i * every), format(i * every))),
      svg("polyline", { class: "curve", points: runs.map((variant, i) => `${x(i)},${y(variant[key])}`).join(" ") }),
      runs.map((variant, i) => [
        svg("line", { class: "roof", x1: x(i), x2: x(i), y1: y(rangeFor(variant)[0]), y2: y(rangeFor(variant)[1]) }),
        svg("circle", { class: "point", cx: x(i), cy: y(variant[key]), r: variant.chosen ? 7 : 4, style: variant.obstacle ? HOLLOW : { fill: "var(--ink)", fillOpacity: 1 } },
          svg("title", {}, `${variant.name}: ${format(variant[key])}`)),
        (variant.chosen || slotPx > 64) && svg("text", { class: "label", x: x(i), y: y(rangeFor(variant)[1]) - 10, "text-anchor": "middle" }, format(variant[key])),
        i % labelEvery === 0 && svg("text", { x: x(i), y: HEIGHT_PX - 4, "text-anchor": "middle" }, variant.name)]),
    ];
  }));
  const note = [runs.some((variant) => variant.chosen) && `The large point ${withEnergy ? "uses the least energy" : "is the largest batch that fits"}.`,
    runs.some((variant) => variant.obstacle) && "A hollow point cannot run."].filter(Boolean).join(" ");
  return section("Sweep", note, html("div", { class: "strips", id: "sweep" }, measures.filter(([, key]) => runs.every((variant) => variant[key] > 0)).map(strip)));
}
