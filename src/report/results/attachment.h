#pragma once

#include "report/results/report_fields.h"

namespace ridgeline {

/// What `attach` saw of a running job.
struct Attachment {
  struct Phase {
    std::string name;
    double fraction = 0;
  };
  struct Line {
    std::string file;
    int64_t line = 0;
    std::string function;
    double fraction = 0;
    std::string calls;
  };
  struct Process {
    int pid = 0;
    std::optional<int> rank;
    double cores = 0;
    std::vector<Phase> phases;
    std::vector<Line> lines;
  };
  struct Device {
    std::string name;
    std::optional<double> busy_fraction;
    std::optional<double> power_w;
    std::optional<double> sm_mhz;
    std::optional<double> temperature_c;
    std::optional<double> memory_used_mib;
    std::vector<std::string> throttled;
    uint64_t processes = 0;
  };
  struct Neighbour {
    int pid = 0;
    std::string name;
    double cores = 0;
    double gpu_memory_mib = 0;
  };

  int pid = 0;
  double seconds = 0;
  std::optional<Hang> hang;
  std::vector<Process> processes;
  std::vector<Device> gpus;
  std::vector<Neighbour> neighbours;
  std::vector<std::string> recordings;
  std::vector<Note> warnings;
};

template <typename List>
void list_fields(List& field, const Attachment::Phase& of) {
  field.of_type("SampledPhase");
  field("name", of.name);
  field("fraction", of.fraction);
}

template <typename List>
void list_fields(List& field, const Attachment::Line& of) {
  field.of_type("SampledLine");
  field("file", of.file);
  field("line", of.line);
  field("function", of.function);
  field("fraction", of.fraction, "of the time, with what PyTorch and Python do for it");
  field("calls", or_null(of.calls), "the function of theirs that it is mostly in");
}

template <typename List>
void list_fields(List& field, const Attachment::Process& of) {
  field.of_type("SampledProcess");
  field("pid", of.pid);
  field("rank", of.rank);
  field("cores", of.cores, "that it and its children used or waited for");
  field("phases", of.phases);
  field("lines", of.lines, "most expensive first");
}

template <typename List>
void list_fields(List& field, const Attachment::Device& of) {
  field.of_type("SampledGpu");
  field("name", of.name);
  field("busy_fraction", of.busy_fraction);
  field("power_w", of.power_w);
  field("sm_mhz", of.sm_mhz);
  field("temperature_c", of.temperature_c);
  field("memory_used_mib", of.memory_used_mib);
  field("throttled", of.throttled);
  field("processes", of.processes, "that use it, with the job's");
}

template <typename List>
void list_fields(List& field, const Attachment::Neighbour& of) {
  field.of_type("Neighbour");
  field("pid", of.pid);
  field("name", of.name);
  field("cores", of.cores);
  field("gpu_memory_mib", of.gpu_memory_mib);
}

template <typename List>
void list_fields(List& field, const Attachment& of) {
  field.of_type("Attachment");
  field("schema", kSchema);
  field("pid", of.pid);
  field("seconds", of.seconds);
  field("hang", of.hang);
  field("processes", of.processes, "the job's ranks, or its one process");
  field("gpus", of.gpus, "all of this machine's");
  field("neighbours", of.neighbours, "other processes that use a GPU or a tenth of a core");
  field("recordings", of.recordings, "new ones, of a job under `run`");
  field("warnings", of.warnings);
}

}  // namespace ridgeline
