#include "machine/simulator/trace_writer.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "base/io/json_writer.h"
#include "base/numbers.h"

namespace ridgeline {
namespace {

constexpr int kGpuProcess = 0;
constexpr int kHostProcess = 1;

struct Slice {
  std::string_view category;
  std::string_view name;
  int process;
  int thread;
  double start_ns;
  double end_ns;
};

class TraceWriter {
 public:
  TraceWriter(JsonWriter& json, const Graph& graph, const Schedule& schedule)
      : json_(json), graph_(graph), schedule_(schedule) {}

  void write_events() {
    name_process(kHostProcess, "Host (predicted)");
    name_process(kGpuProcess, "GPU (predicted)");  // `is_file_of_kind` knows the file by this
    for (uint32_t step = 0; step < schedule_.steps(); ++step) write_step(step);
  }

 private:
  void write_step(uint32_t step) {
    const double step_start_ns = host_ns_;
    for (uint32_t i = 0; i < graph_.size(); ++i) {
      const Node& node = graph_[i];
      const Schedule::Slot& slot = schedule_.at(step, i);
      if (node.lane == Lane::kHost) {
        write_host(node, slot);
      } else if (node.lane == Lane::kStream && node.action->kind == Action::Kind::kLaunch) {
        const GpuKind kind = node.action->gpu_kind;
        const char* category = kind == GpuKind::kCopy     ? "gpu_memcpy"
                               : kind == GpuKind::kMemset ? "gpu_memset"
                                                          : "kernel";
        write({category, node.action->name, kGpuProcess, node.action->stream, slot.start_ns,
               slot.end_ns},
              slot.cause, 'f');
      }
    }
    write({"user_annotation", fmt::format("ProfilerStep#{}", step), kHostProcess, 0, step_start_ns,
           host_ns_});
  }

  void write_host(const Node& node, const Schedule::Slot& slot) {
    // A sync's node begins when its wait is over. Draw the wait.
    const double from_ns = std::exchange(host_ns_, slot.end_ns);
    const Action& action = *node.action;
    const auto slice = [&](std::string_view category, std::string_view name) {
      return Slice{category, name, kHostProcess, node.op->thread + 1, from_ns, slot.end_ns};
    };
    if (action.kind == Action::Kind::kLaunch) {
      ++correlation_;
      if (!action.in_graph) write(slice("cpu_op", node.op->name));
      write(slice("cuda_runtime", action.in_graph ? "cudaGraphLaunch" : "cudaLaunchKernel"),
            slot.cause, 's');
    }
    if (action.kind == Action::Kind::kSync) write(slice("cuda_runtime", "cudaStreamSynchronize"));
    if (action.kind == Action::Kind::kAllocate) write(slice("cuda_runtime", "cudaMalloc"));
    if (action.kind == Action::Kind::kLoad) write(slice("user_annotation", node.op->name));
  }

  void write_place(const Slice& slice) {
    json_.field("pid", slice.process);
    json_.field("tid", slice.thread);
    json_.field("ts", std::round(slice.start_ns) / kNsPerUs);
  }

  /// `flow` is 's' for a launch and 'f' for its kernel, which an arrow then joins.
  void write(const Slice& slice, const Edge* cause = nullptr, char flow = 0) {
    json_.object([&] {
      json_.field("ph", "X");
      json_.field("cat", slice.category);
      json_.field("name", slice.name);
      write_place(slice);
      json_.field("dur", (std::round(slice.end_ns) - std::round(slice.start_ns)) / kNsPerUs);
      json_.key("args").object([&] {
        if (flow != 0) json_.field("correlation", correlation_);
        if (cause != nullptr) json_.field("waited for", wait_name(cause->wait));
      });
    });
    if (flow == 0) return;
    json_.object([&] {
      json_.field("ph", std::string_view(&flow, 1));
      json_.field("cat", "ac2g");
      json_.field("name", "ac2g");
      json_.field("id", correlation_);
      json_.field("bp", "e");
      write_place(slice);
    });
  }

  void name_process(int process, std::string_view name) {
    json_.object([&] {
      json_.field("ph", "M");
      json_.field("name", "process_name");
      json_.field("pid", process);
      json_.key("args").object([&] { json_.field("name", name); });
    });
  }

  JsonWriter& json_;
  const Graph& graph_;
  const Schedule& schedule_;
  double host_ns_ = 0;
  uint64_t correlation_ = 0;
};

}  // namespace

std::string write_trace(const Graph& graph, const Schedule& schedule,
                        const std::optional<Gpu>& gpu) {
  JsonWriter json;
  json.object([&] {
    json.field("displayTimeUnit", "ms");
    json.key("deviceProperties").array([&] {
      if (gpu) json.object([&] { json.field("name", gpu->driver_name); });
    });
    json.key("traceEvents").array([&] { TraceWriter(json, graph, schedule).write_events(); });
  });
  return std::move(json).finish();
}

}  // namespace ridgeline
