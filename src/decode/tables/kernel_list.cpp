// Tables of kernels with no counters that we know: a row for each launch, or for each kernel's sum.

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "decode/tables/readers.h"
#include "ridgeline/error.h"

namespace ridgeline::tables {
namespace {

class KernelListReader {
 public:
  KernelListReader(const Table& table, TimelineBuilder& builder)
      : table_(table), numbers_(table), builder_(builder) {}

  void read() {
    if (table_.has({"Num Calls"})) return builder_.timeline.defects.add(Defect::kHostSummary);
    if (total_ && calls_) return read_sums();
    for (const std::optional<size_t> stamps : {start_, end_}) {
      if (stamps) refuse_rounded(*stamps);
    }
    // rocprofv3 has a row for each counter of a launch.
    const auto dispatch =
        table_.has({"Counter_Name"}) ? table_.column({"Dispatch_Id"}) : std::nullopt;
    const auto process = table_.column({"Process_Id"});
    std::set<std::pair<std::string_view, std::string_view>> seen;
    for (const Row& row : table_.rows) {
      if (dispatch && !seen.insert({cell(row, process), row[*dispatch]}).second) continue;
      start_ && (end_ || duration_) ? add_event(row)
                                    : void(builder_.timeline.counters.push_back({name_of(row)}));
    }
  }

 private:
  /// A spreadsheet saves 8819330200067564 as it shows it: 8.81933E+15.
  void refuse_rounded(size_t column) const {
    constexpr long kMaxZerosInStamp = 3;
    const auto is_rounded = [&](const Row& row) {
      const std::string& text = row[column];
      const size_t point = text.find_first_of(".,");
      const size_t exponent = text.find_first_of("eE", point);
      return exponent != std::string::npos &&
             std::strtol(&text[exponent + 1], nullptr, 10) >
                 static_cast<long>(exponent - point - 1) + kMaxZerosInStamp;
    };
    if (2 * std::ranges::count_if(table_.rows, is_rounded) <= std::ssize(table_.rows)) return;
    throw Error(
        fmt::format("its times have lost their last digits, as in '{}': a spreadsheet rounds them "
                    "when it saves. "
                    "Give the file that the profiler wrote.",
                    (*std::ranges::find_if(table_.rows, is_rounded))[column]));
  }

  std::string name_of(const Row& row) const {
    std::string name(cell(row, name_));
    repair_utf8(name);
    for (const std::string_view suffix : {" [clone .kd]", ".kd"}) {
      if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    }
    return name;
  }

  std::optional<int64_t> time_ns(const Row& row, size_t column) const {
    const std::string& unit = table_.headings[column].unit;
    return numbers_.read_ns(row[column], unit.empty() ? "ns" : unit);
  }

  double number(const Row& row, Words names) {
    const auto [place, is_new] = columns_.try_emplace(*names.begin());
    if (is_new) place->second = table_.column(names);
    if (!place->second) return 0;
    const std::string& unit = table_.headings[*place->second].unit;
    const double value =
        numbers_.read(row[*place->second], unit_scale(unit) == 1) * unit_scale(unit);
    return value > 0 ? std::min(value, 1e15) : 0;
  }

  void read_sums() {
    const std::optional<size_t> category = table_.column({"Category"});
    for (const Row& row : table_.rows) {
      const std::string name = name_of(row);
      if (name.starts_with("[CUDA ") || (category && row[*category] != "CUDA_KERNEL")) continue;
      const double calls = numbers_.read(row[*calls_], true);
      const std::optional<int64_t> total_ns = time_ns(row, *total_);
      calls >= 1 && calls < 1e15 && total_ns >= 0
          ? void(builder_.timeline.counters.push_back(
                {name, calls, static_cast<double>(*total_ns) / calls}))
          : builder_.timeline.defects.add(Defect::kBrokenRow);
    }
  }

  /// "[CUDA memcpy Host-to-Device]" as torch.profiler would name it.
  std::pair<std::string, GpuKind> identify(const Row& row) const {
    const std::string name = name_of(row);
    if (name.starts_with("[CUDA memset")) return {"Memset (Device)", GpuKind::kMemset};
    if (!name.starts_with("[CUDA ")) return {name, GpuKind::kKernel};
    const char* direction = contains_any(name, {"Host-to-Device", "HtoD"})   ? "HtoD"
                            : contains_any(name, {"Device-to-Host", "DtoH"}) ? "DtoH"
                                                                             : "DtoD";
    return {std::string("Memcpy ") + direction + " (" + std::string(cell(row, source_)) + " -> " +
                std::string(cell(row, target_)) + ")",
            GpuKind::kCopy};
  }

  /// "NVIDIA RTX A4500 (0)", or an agent's number.
  int64_t device_of(const Row& row) {
    const std::string_view text = cell(row, device_);
    const auto [place, is_new] = devices_.try_emplace(text, devices_.size());
    if (is_new && text.ends_with(')'))
      builder_.timeline.devices.push_back(
          {place->second, std::string(text.substr(0, text.rfind(" (")))});
    return place->second;
  }

  void add_event(const Row& row) {
    Span span{time_ns(row, *start_).value_or(INT64_MIN),
              time_ns(row, end_ ? *end_ : *duration_).value_or(-1)};
    if (!end_ && __builtin_add_overflow(span.start_ns, span.end_ns, &span.end_ns))
      span.start_ns = INT64_MIN;
    const auto [name, kind] = identify(row);
    const auto stream =
        static_cast<int64_t>(number(row, {"Strm", "Stream_Id", "Queue_Id", "queue-id"}));
    GpuEvent* event = builder_.add_gpu(name, kind, span, device_of(row), stream);
    if (event == nullptr) return;
    event->bytes = static_cast<uint64_t>(number(row, {"Bytes"}));
    event->blocks = static_cast<uint32_t>(
        std::min(number(row, {"GrdX"}) * number(row, {"GrdY"}) * number(row, {"GrdZ"}), 4e9));
    event->set_block(number(row, {"BlkX"}) * number(row, {"BlkY"}) * number(row, {"BlkZ"}),
                     number(row, {"Reg/Trd"}), number(row, {"StcSMem"}) + number(row, {"DymSMem"}));
  }

  const Table& table_;
  const Numbers numbers_;
  TimelineBuilder& builder_;
  std::map<std::string_view, std::optional<size_t>> columns_;
  std::map<std::string_view, int64_t> devices_;
  const std::optional<size_t> name_ =
      table_.column({"Kernel_Name", "KernelName", "Name", "Operation"});
  const std::optional<size_t> start_ = table_.column({"Start", "Start_Timestamp", "BeginNs"});
  const std::optional<size_t> end_ = table_.column({"End_Timestamp", "EndNs"});
  const std::optional<size_t> duration_ = table_.column({"Duration"});
  const std::optional<size_t> total_ = table_.column({"Total Time", "TotalDurationNs"});
  const std::optional<size_t> calls_ = table_.column({"Instances", "Calls"});
  const std::optional<size_t> device_ = table_.column({"Device", "Agent_Id", "GPU_ID", "gpu-id"});
  const std::optional<size_t> source_ = table_.column({"SrcMemKd"});
  const std::optional<size_t> target_ = table_.column({"DstMemKd"});
};

}  // namespace

bool is_kernel_list(const Table& table) {
  const bool is_sum = table.has({"Total Time", "TotalDurationNs"}) &&
                      table.has({"Instances", "Calls", "Num Calls"});
  return table.has({"Kernel_Name", "KernelName"}) ||
         (table.has({"Name", "Operation"}) &&
          (is_sum || (table.has({"GrdX"}) && table.has({"Start"}))));
}

void read_kernel_list(const Table& table, TimelineBuilder& builder) {
  builder.timeline.is_rocprof |= table.has({"Kernel_Name", "KernelName", "TotalDurationNs"});
  KernelListReader(table, builder).read();
}

}  // namespace ridgeline::tables
