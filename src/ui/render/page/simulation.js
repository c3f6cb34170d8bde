// Whether a job that was simulated fits, and what would make it.

function simulationSection({ simulation, memory }) {
  if (!simulation) return false;
  const largest = simulation.largest_batch > 0 ? ` The batch is ${count(simulation.batch)}, and the largest that fits is about ${count(simulation.largest_batch)}.` : "";
  return section(simulation.fits ? "It fits" : "It would run out of memory",
    `This job was simulated with no GPU. Its peak is ${mebibytes(memory.peak_mib)}, and there is room for ${mebibytes(simulation.room_mib)}.${largest}`,
    simulation.remedies.map((remedy) =>
      [html("p", {}, html("b", {}, remedy.id), `: about ${mebibytes(remedy.peak_mib)}. It costs ${remedy.cost}.`), html("pre", {}, remedy.how)]));
}
