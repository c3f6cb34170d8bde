#include "frontends/script/compiled_ops.h"

#include <fmt/core.h>

#include <map>

#include "base/text.h"
#include "decode/json_file.h"
#include "job/program/fusion.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

class LogFuser {
 public:
  explicit LogFuser(OpLog& log) : log_(log) {}

  void fuse(LoggedStep& step) {
    Program program;
    std::vector<bool> may_fuse;
    std::vector<std::span<LoggedEntry>> launches;  // of each op
    for (LoggedEntry& flow : step) {
      if (flow.kind != LoggedEntry::Kind::kFlow) continue;
      if (flow.number < 1 || flow.number > &flow - step.data() ||
          (&flow - 1)->kind != LoggedEntry::Kind::kLaunch)
        throw Error("the log of the simulated job is damaged. Simulate the job again.");
      const std::span own = launches.emplace_back(&flow - flow.number, &flow);
      const LoggedCall& call = log_.calls[static_cast<size_t>(own.back().number)];
      const Op& op = program.ops.emplace_back(op_of(call, flow.text));
      // Inductor leaves these to their libraries.
      const bool is_external = !call.name.starts_with("aten::") || op.is(OpClass::kOptimizer) ||
                               call.name == "aten::sort";
      may_fuse.push_back(member_of(flow.text, {"is_compiled"}) == "true" && !is_external);
    }
    for (const FusionGroup& group : find_fusion_groups(program, may_fuse)) {
      LoggedEntry& last = launches[group.ops.back()].back();
      const LoggedEntry loop = log_.make_entry(
          fmt::format(R"(["launch",{},{},"{}"])", call_for(group.work), last.stream, last.text));
      for (const size_t op : group.ops) {
        for (LoggedEntry& launch : launches[op])
          launch.kind = LoggedEntry::Kind::kFlow;  // to go with those
      }
      last = loop;
    }
    std::erase_if(step, [](auto& entry) { return entry.kind == LoggedEntry::Kind::kFlow; });
  }

 private:
  Op op_of(const LoggedCall& call, std::string_view flow) {
    Work work = work_of(call);
    work.reads = operands_in(member_of(flow, {"reads"}));
    work.writes = operands_in(member_of(flow, {"writes"}));
    return {.name = call.name,
            .pass = member_of(flow, {"is_backward"}) == "true" ? Pass::kBackward : Pass::kForward,
            .actions = {{Action::Kind::kLaunch}},
            .work = std::make_shared<Work>(std::move(work))};
  }

  std::vector<Operand> operands_in(std::string_view list) {
    std::vector<Operand> operands;
    for_each_item(list, [&](std::string_view tensor) {
      const std::string_view type = member_of(tensor, {"type"});
      operands.push_back(
          {.elements = static_cast<double>(logged_count(member_of(tensor, {"elements"}))),
           .dtype = parse_dtype(type),
           .id = static_cast<TensorId>(logged_count(member_of(tensor, {"id"})) + 1)});
      type_names_[operands.back().dtype] = type;
    });
    return operands;
  }

  /// The number of a call that the profiler could have recorded of Inductor's kernel.
  size_t call_for(const Work& loop) {
    std::vector<std::string> dims;
    std::vector<std::string> types;
    for (const std::vector<Operand>* operands : {&loop.reads, &loop.writes}) {
      for (const Operand& operand : *operands) {
        dims.push_back(fmt::format("[{:.0f}]", operand.elements));
        types.push_back(fmt::format(R"("{}")", type_names_[operand.dtype]));
      }
    }
    const auto [call, is_new] = numbers_.try_emplace(
        fmt::format(
            R"({{"name":"triton_poi_fused","kind":"kernel","dims":[{}],"types":[{}],"dtype":{},"bytes":{:.0f}}})",
            join(dims, ","), join(types, ","), types[0], loop.bytes()),
        log_.calls.size());
    if (is_new) log_.calls.push_back(log_.make_call(call->first));
    return call->second;
  }

  OpLog& log_;
  std::map<Dtype, std::string_view> type_names_;  // as PyTorch spells them
  std::map<std::string, size_t> numbers_;         // of the loops' calls, by their JSON
};

}  // namespace

void fuse_compiled_ops(OpLog& log) {
  LogFuser fuser(log);
  for (LoggedStep& step : log.steps) fuser.fuse(step);
}

}  // namespace ridgeline
