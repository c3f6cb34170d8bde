#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

// What /proc says of this machine's processes. One that has gone gives nothing.
namespace ridgeline {

struct ProcessStatus {
  int pid = 0;
  int parent = 0;
  std::string name;
  char state = 0;
  double cpu_s = 0;  // with that of the children that it has waited for

  bool is_stopped() const { return state == 'T' || state == 't'; }
  bool is_dead() const { return state == 'Z' || state == 'X'; }
};
using Processes = std::map<int, ProcessStatus>;

/// "" if it cannot be read.
std::string read_proc(int pid, const std::string& name);
std::optional<ProcessStatus> read_process(int pid);
Processes read_processes();

/// The process and all that descend from it, parents first.
std::vector<int> family_of(int pid, const Processes& all);

/// As it was when the process began.
std::optional<std::string> variable_of(int pid, const std::string& name);

/// What a process and its descendants have done so far.
struct ProcessActivity {
  double cpu_s = 0;  // that they used or, on a crowded machine, waited for
  double io_bytes = 0;
};
ProcessActivity activity_of(int pid, const Processes& all);

inline constexpr double kBusyCores = 0.25;  // helper threads and samplers stay well under this
inline constexpr double kMovingBytesPerS = 1 << 20;

}  // namespace ridgeline
