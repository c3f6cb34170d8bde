// A served language model: each kind of step, and what its users feel.

function servingSection({ serving, step }) {
  if (!serving) return null;
  const fact = (name, key, format) => serving[key] !== null && [name, format(serving[key])];
  return section(`Serving with ${serving.engine}`, "", facts([
    fact("First token (TTFT)", "time_to_first_token_ms", duration), fact("Each later token (TPOT)", "time_per_token_ms", duration), fact("TPOT at peak bandwidth", "decode_bound_ms", duration),
    fact("Tokens/s", "tokens_per_s", count), fact("Cost per million tokens", "cost_per_million_tokens", dollars),
  ]), dataTable("kinds", [
    { title: "Kind", value: (kind) => kind.name },
    ...[["Steps", "count", count], ["Requests", "requests", count], ["Tokens", "tokens", count], ["Step", "real_ms", duration]]
      .map(([title, key, format]) => ({ title, value: (kind) => kind[key], format })),
    { title: "Bound", value: (kind) => kind.verdict.bound }, { title: "Best fix", value: (kind) => kind.fixes[0]?.id ?? null },
  ], step.kinds), bullets(serving.advice));
}
