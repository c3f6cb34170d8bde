#pragma once

#include <map>

#include "decode/timeline/timeline.h"
#include "ridgeline/results/report.h"

namespace ridgeline {

/// The counter files, logs, crashes and snapshots that were given, with or without a trace.
class AuxiliaryInputs {
 public:
  void add(const Timeline& file);

  void describe_alone(Report& report) const;
  /// Gives the report's kernels the findings of the counted kernels of the same name.
  void join_to(Report& report) const;

 private:
  std::vector<KernelRow> kernel_rows() const;

  std::string path_;
  std::string device_name_;
  std::map<std::string, std::vector<Counters>> launches_;
  std::vector<GpuLog> logs_;
  std::vector<LoggedSample> samples_;
  std::optional<OutOfMemory> crash_;
  std::optional<MemorySnapshot> snapshot_;
  std::vector<Note> warnings_;
};

}  // namespace ridgeline
