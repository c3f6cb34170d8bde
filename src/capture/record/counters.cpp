#include "capture/record/counters.h"

#include <fmt/core.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "capture/record/job_setup.h"
#include "decode/load.h"
#include "job/ops/kernel_names.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxFunctions = 5;
constexpr size_t kMaxLaunches = 24;  // each takes ncu about half a second
constexpr auto kMaxRun = std::chrono::minutes(10);

struct Function {
  double time_ns = 0;
  std::map<std::tuple<StringId, uint32_t, uint16_t, uint16_t>, int> launches_by_shape;
};

/// ncu counts the invocations of each kernel and launch shape apart. It is to take the second of
/// each.
std::vector<std::string> choice_of_kernels(const Timeline& timeline) {
  std::map<StringId, Function*> by_name;
  std::map<std::string, Function> functions;
  for (const GpuEvent& event : timeline.gpu) {
    if (event.kind != GpuKind::kKernel) continue;
    Function*& function = by_name[event.name];
    if (function == nullptr) function = &functions[function_name(timeline.names[event.name])];
    function->time_ns += event.duration_ns();
    ++function->launches_by_shape[{event.name, event.blocks, event.block_threads,
                                   event.shared_16_bytes}];
  }
  std::multimap<double, std::pair<std::string, size_t>, std::greater<>> ranked;
  for (const auto& [name, function] : functions) {
    const auto shapes = static_cast<size_t>(
        sum_over(function.launches_by_shape, [](auto& shape) { return shape.second > 1; }));
    const bool is_plain = std::all_of(
        name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
    // A collective that is replayed waits for ever for its peers.
    if (shapes > 0 && is_plain && !name.empty() &&
        kernel_traits(name).op_class != OpClass::kCommunication)
      ranked.insert({function.time_ns, {name, shapes}});
  }
  std::vector<std::string> names;
  size_t launches = 0;
  for (const auto& [time_ns, function] : ranked) {
    if (names.size() == kMaxFunctions ||
        (!names.empty() && launches + function.second > kMaxLaunches))
      continue;
    names.push_back(function.first);
    launches += function.second;
  }
  if (names.empty()) throw Error("no kernel runs twice.");
  return {"--kernel-id", fmt::format("::regex:^({})$:2", join(names, "|")), "--launch-count",
          std::to_string(std::min(launches, kMaxLaunches))};
}

}  // namespace

std::vector<std::string> collect_counters(const RunSettings& settings, const std::string& recording,
                                          const Isolation& isolation) {
  const std::filesystem::path folder = std::filesystem::path(recording).parent_path();
  const std::string path = (folder / "counters.csv").string();
  const std::string log = (folder / ".counters.log").string();
  try {
    const HeldSignals signals;
    const Scratch scratch(Scratch::Removal::kEvenIfKilled);
    const std::string written = scratch.path() + "/counters.csv";
    std::vector<std::string> command{
        "ncu",  "--set",           "full", "--csv",  "--page", "raw",        "--print-units",
        "base", "--clock-control", "none", "--kill", "yes",    "--log-file", written};
    append(command, choice_of_kernels(load_timeline(recording)));
    append(command, settings.command);
    Variables variables = install_hooks(scratch, settings.apply);
    variables.insert({{"RIDGELINE_RECORDER", "none"}, {"LC_ALL", "C.UTF-8"}});
    settings.say("starting the job again under ncu. Its output goes to " + log);
    settings.say(isolation.description());
    Child job(command, variables, signals, {log, &isolation, {scratch.path()}});
    const auto deadline = std::chrono::steady_clock::now() + kMaxRun;
    while (!job.wait_briefly() && !job.was_interrupted() &&
           std::chrono::steady_clock::now() < deadline) {
    }
    std::error_code absent;
    std::filesystem::copy_file(written, path, absent);
    load_timeline(path);
    return {path};
  } catch (const Error& error) {
    settings.say(
        std::string(
            "no counters were collected (ncu must be on the PATH, and allowed to read them): ") +
        error.what());
    return {};
  }
}

}  // namespace ridgeline
