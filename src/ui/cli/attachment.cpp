#include "ui/cli/attachment.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <set>

#include "base/io/json_cursor.h"
#include "base/lists.h"
#include "base/numbers.h"
#include "base/text.h"
#include "decode/timeline/python_stack.h"
#include "decode/timeline/recording.h"
#include "report/ranks/hang.h"

namespace ridgeline::cli {
namespace {

using enum RankState::Condition;

double samples_in(const SampledProcess& process) {
  return sum_over(process.stacks, [](const auto& stack) { return stack.second; });
}

template <typename Counts>
const typename Counts::value_type& commonest(const Counts& counts) {
  return *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
}

Attachment::Line line_at(const std::string& frame) {
  const size_t close = frame.rfind("): ");
  const size_t open = frame.rfind('(', close);
  return {frame.substr(0, open), parse_scaled(frame.substr(open + 1, close - open - 1)).value_or(0),
          frame.substr(close + 3)};
}

Attachment::Process describe_process(const SampledProcess& sampled) {
  constexpr size_t kMaxLines = 12;
  const double samples = samples_in(sampled);
  std::map<std::string, double> phases;
  std::map<std::string, std::map<std::string, double>> lines;  // and what each calls
  for (const auto& [frames, count] : sampled.stacks) {
    const std::string call = blocked_call_in(frames);
    phases[call.empty() ? std::string(phase_in(frames)) : "collectives"] += count / samples;
    const std::string place = place_in(frames).empty() ? frames.back() : place_in(frames);
    lines[place][!call.empty()            ? call
                 : place == frames.back() ? ""
                                          : line_at(frames.back()).function] += count / samples;
  }
  Attachment::Process process{sampled.pid, sampled.rank, sampled.cores};
  for (const auto& [name, fraction] : phases) process.phases.push_back({name, fraction});
  for (const auto& [place, calls] : lines) {
    Attachment::Line& line = process.lines.emplace_back(line_at(place));
    line.fraction = sum_over(calls, [](const auto& call) { return call.second; });
    line.calls = commonest(calls).first;
  }
  std::ranges::stable_sort(process.phases, std::greater(), &Attachment::Phase::fraction);
  std::ranges::stable_sort(process.lines, std::greater(), &Attachment::Line::fraction);
  process.lines.resize(std::min(process.lines.size(), kMaxLines));
  return process;
}

Attachment::Device describe_gpu(const SampledGpu& gpu) {
  const auto mean = [&](std::optional<double> GpuSample::*reading, double unit = 1) {
    std::vector<double> values;
    for (const GpuSample& sample : gpu.samples) {
      if (sample.*reading) values.push_back(*(sample.*reading) / unit);
    }
    return values.empty()
               ? std::nullopt
               : std::optional(sum_over(values, std::identity()) / double(values.size()));
  };
  uint64_t reasons = 0;
  for (const GpuSample& sample : gpu.samples) reasons |= sample.throttle_reasons;
  return {gpu.device.name,
          mean(&GpuSample::busy_percent, 100),
          mean(&GpuSample::power_w),
          mean(&GpuSample::sm_mhz),
          mean(&GpuSample::temperature_c),
          mean(&GpuSample::memory_used_bytes, kBytesPerMib),
          throttle_names(reasons),
          gpu.process_bytes.size()};
}

/// A job that waits for its input may be at one line nearly all of the time, and still take steps.
bool is_moving(const SampledProcess& process) {
  constexpr double kMotionless = 0.98;  // a stack that is read while it runs is sometimes wrong
  const auto& [frames, count] = commonest(process.stacks);
  const std::string_view usual = phase_in(frames);
  const bool is_seen_at_work = any_in(process.stacks, [&](const auto& stack) {
    const std::string_view phase = phase_in(stack.first);
    return phase != usual && is_one_of(phase, {"forward", "backward", "optimizer"});
  });
  return process.takes_steps || count < kMotionless * samples_in(process) ||
         (is_seen_at_work && process.cores <= kBusyCores);
}

/// With no hooks there are no counts of collectives, and a stack must say it all.
RankState state_of(const SampledProcess& process, int rank, bool has_peers, int seconds) {
  const std::vector<std::string>& frames = commonest(process.stacks).first;
  const bool is_busy = process.cores > kBusyCores;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  RankState state{.rank = rank,
                  .host = host.data(),
                  .pid = process.pid,
                  .condition = process.is_stopped  ? kStopped
                               : process.holds_gil ? kHoldsGil
                               : is_busy           ? kBusy
                                                   : kAsleep,
                  .frames = frames,
                  .still_s = static_cast<double>(seconds),
                  .trains = true,
                  .is_moving = is_moving(process),
                  .moves_data = process.io_bytes_per_s > kMovingBytesPerS};
  if (!has_peers || state.is_moving || process.holds_gil) return state;
  std::string op = blocked_call_in(frames);
  if (op.empty() && contains(frames.back(), "torch/autograd/") && (!is_busy || process.uses_gpu))
    op = "a collective of the backward pass";
  // A host that waits for its GPU spins, without the GIL.
  if (op.empty() && process.uses_gpu && is_busy) op = "a wait for the GPU";
  if (!op.empty()) state.pending.push_back({.op = op});
  return state;
}

void look_for_hang(const JobSamples& job, Attachment& result) {
  std::set<int> ranks;
  int world_size = 0;
  for (const SampledProcess& process : job.processes) {
    if (process.rank) ranks.insert(*process.rank);
    world_size = std::max(world_size, process.world_size);
  }
  const bool has_ranks = ranks.size() == job.processes.size();
  const bool lacks_ranks = std::ssize(job.processes) < world_size;
  std::vector<RankState> states;
  for (const SampledProcess& process : job.processes)
    states.push_back(state_of(process, has_ranks ? *process.rank : static_cast<int>(states.size()),
                              lacks_ranks || job.processes.size() > 1, job.seconds));
  HangBlame blame = blame_for_standstill(states);
  // A job that takes steps moves, and so does one that polls while others wait for it.
  const bool is_at_work = any_in(states, [&](const RankState& state) {
    if (!state.pending.empty() || state.condition == kStopped) return false;
    return state.moves_data || is_in_long_pause(state.frames) ||
           (state.condition == kBusy && (state.is_moving || blame.held_at.empty())) ||
           (state.is_moving && blame.held_at.empty());
  });
  if (is_at_work) return;
  const bool may_be_long_step =
      any_in(states, [](auto& state) { return state.condition == kBusy; });
  std::erase_if(blame.culprits, [&](const auto& culprit) {
    const RankFault fault = culprit.second.fault;
    return fault == RankFault::kUnseen ||
           (fault != RankFault::kAbsent && (lacks_ranks || may_be_long_step));
  });
  result.hang = describe_hang(states, blame);
  if (!result.hang && !blame.held_at.empty())
    result.warnings.push_back(
        {"all-wait", 1,
         fmt::format(
             "For all {} s, every rank here was in {}. {}", job.seconds,
             blame.held_at.begin()->second.op,
             lacks_ranks
                 ? "Attach to the launcher, on each node, to find the rank that they wait for."
                 : "If a step takes less than that, the job hangs: `ridgeline report` on "
                   "its flight recorder's dumps can tell why.")});
  if (result.hang && !has_ranks && states.size() > 1)
    result.warnings.push_back({"guessed-ranks", 1,
                               "The launcher set no RANK, so ranks are numbered in the order of "
                               "their processes."});
}

}  // namespace

Attachment describe_samples(int pid, const JobSamples& job) {
  constexpr size_t kMaxNeighbours = 8;
  Attachment result{
      .pid = pid, .seconds = static_cast<double>(job.seconds), .warnings = job.warnings};
  for (const SampledProcess& process : job.processes)
    result.processes.push_back(describe_process(process));
  std::ranges::stable_sort(result.processes, {}, &Attachment::Process::rank);
  for (const SampledGpu& gpu : job.gpus) result.gpus.push_back(describe_gpu(gpu));
  for (const OtherProcess& other : job.others) {
    if (result.neighbours.size() < kMaxNeighbours)
      result.neighbours.push_back(
          {other.pid, other.name, other.cores, other.gpu_bytes / kBytesPerMib});
  }
  const std::vector<RankState> hung =
      job.spool.empty() ? std::vector<RankState>() : hang_under_run(job.spool);
  // It may be from before the ranks were started again.
  if (any_in(hung, [&](const RankState& state) {
        return std::ranges::count(job.processes, state.pid, &SampledProcess::pid) > 0;
      }))
    result.hang = describe_hang(hung, blame_for_standstill(hung));
  if (!result.hang) look_for_hang(job, result);
  return result;
}

}  // namespace ridgeline::cli
