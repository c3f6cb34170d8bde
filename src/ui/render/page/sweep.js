// A what-if's choices, as a curve.

/** Choices stand in their order, evenly spaced. Each measure has a strip of its own, from zero. */
function sweepCurves(variants) {
  const HEIGHT_PX = 190, LEFT_PX = 72, runs = variants.filter((variant) => variant.step_ms > 0);
  if (runs.length < 2) return null;
  const measures = [["Step, with its range", "step_ms", duration], ["Tokens a second", "tokens_per_s", count],
    ["Efficiency of each GPU", "efficiency", percent], ["Energy a step", "energy_j", (joules) => `${figure(joules)} J`]];
  const strip = ([title, key, format]) => html("div", {}, html("b", {}, title), chart(title, HEIGHT_PX, (widthPx) => {
    const rangeFor = (variant) => (key === "step_ms" ? variant.step_ms_range : [variant[key], variant[key]]);
    const largest = Math.max(...runs.map((variant) => rangeFor(variant)[1])), every = roundStep(largest / 4), ticks = Math.ceil(largest / every);
    const slotPx = (widthPx - LEFT_PX) / runs.length, labelEvery = Math.ceil(7 * Math.max(...runs.map(({ name }) => name.length)) / slotPx);
    const x = (index) => LEFT_PX + slotPx * (index + 0.5), y = (value) => HEIGHT_PX - 24 - (HEIGHT_PX - 36) * value / (ticks * every);
    return [
      Array.from({ length: ticks + 1 }, (_, i) => gridLine(LEFT_PX, widthPx, y(i * every), format(i * every))),
      svg("polyline", { class: "curve", points: runs.map((variant, i) => `${x(i)},${y(variant[key])}`).join(" ") }),
      runs.map((variant, i) => [
        svg("line", { class: "roof", x1: x(i), x2: x(i), y1: y(rangeFor(variant)[0]), y2: y(rangeFor(variant)[1]) }),
        svg("circle", { class: "point", cx: x(i), cy: y(variant[key]), r: 5, style: { fill: `var(--${variant.obstacle ? "other" : variant.chosen ? "launch" : "compute"})` } },
          svg("title", {}, `${variant.name}: ${format(variant[key])}`)),
        i % labelEvery === 0 && svg("text", { x: x(i), y: HEIGHT_PX - 4, "text-anchor": "middle" }, variant.name)]),
    ];
  }));
  const marks = [["launch", "Chosen", "chosen"], ["other", "Cannot run", "obstacle"]].filter(([, , key]) => runs.some((variant) => variant[key]));
  return section("The sweep", "", html("div", { class: "strips", id: "sweep" }, measures.filter(([, key]) => runs.every((variant) => variant[key] > 0)).map(strip)), legend(marks));
}
