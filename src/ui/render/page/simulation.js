// Whether a job that was simulated fits, what would make it, and what its run would take.

const PEAK_PHASES = {
  "longest-batch": " with the longest batch", "longest-answer": " with the longest answer", evaluation: " in the evaluation",
  saving: " after the steps", loading: " while it loads", growth: " once it has grown",
};

function simulationHeadline({ simulation, gpu }) {
  const gpus = `${simulation.gpus > 1 ? `${simulation.gpus} × ` : ""}${gpu}`;
  if (simulation.fits === null) return `The simulation cannot tell whether it fits on ${gpus}.`;
  return `It ${simulation.fits ? "fits" : "would run out of memory"} on ${gpus}, as simulated.`;
}

function simulationSection({ simulation, memory }) {
  if (!simulation) return false;
  const { growth, largest_batch: largest } = simulation;
  const sentences = [
    `The peak is ${simulation.unseen ? "at least " : ""}${mebibytes(memory.peak_mib)}${PEAK_PHASES[simulation.peak_phase] ?? ""}, and there is room for ${mebibytes(simulation.room_mib)}.`,
    simulation.unseen,
    simulation.stranded_mib > 0 && `But fragmentation wastes ${mebibytes(simulation.stranded_mib)}.`,
    growth && `Memory grows by ${mebibytes(growth.step_mib)} per iteration of a loop, at ${growth.source}, which fills the GPU at iteration ${count(growth.full_at_step)}.`,
    largest > 0 && `The batch is ${count(simulation.batch)}, set by ${simulation.batch_setting}. The largest that fits is ${simulation.may_fit_more ? "at least " : ""}${count(largest)}.`,
  ];
  return section("Simulated with no GPU", sentences.filter(Boolean).join(" "), [
    facts([
      simulation.tokens_per_s !== null && ["Tokens/s", count(simulation.tokens_per_s)],
      simulation.samples_per_s !== null && ["Samples/s", figure(simulation.samples_per_s)],
      simulation.run_hours !== null && [`Hours for ${count(simulation.run_steps)} steps`, figure(simulation.run_hours)],
      simulation.run_cost !== null && ["Cost of the run", dollars(simulation.run_cost)],
    ]),
    simulation.remedies.map((remedy) =>
      [html("p", {}, html("b", {}, remedy.id), `: ${mebibytes(remedy.peak_mib)}. It costs ${remedy.cost}.`), html("pre", {}, remedy.how)]),
  ]);
}
