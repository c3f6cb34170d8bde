#include "decode/nsys.h"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <unordered_map>

#include "base/io/files.h"
#include "base/text.h"
#include "decode/reader.h"
#include "decode/timeline_builder.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

using Row = Database::Row;
using Columns = std::vector<std::string>;

double number(const Row& row, int column) { return static_cast<double>(row.integer(column)); }

std::string copy_name(int64_t kind, const Row& row, int source_column) {
  const auto memory = [&](int column) {
    if (row.integer(column) == 4 || row.integer(column) == 6) return "Managed";
    return !row.has(column) || row.integer(column) > 1 ? "Device"
           : row.integer(column) == 0                  ? "Pageable"
                                                       : "Pinned";
  };
  const char* direction = kind == 1 || kind == 3 || kind == 11   ? "HtoD"
                          : kind == 2 || kind == 4 || kind == 12 ? "DtoH"
                          : kind == 9                            ? "HtoH"
                          : kind == 10                           ? "PtoP"
                                                                 : "DtoD";
  if (kind > 10) return fmt::format("Memcpy {} (Managed -> Managed)", direction);
  return fmt::format("Memcpy {} ({} -> {})", direction, memory(source_column),
                     memory(source_column + 1));
}

class NsysDatabase {
 public:
  NsysDatabase(const Database& database, const ReadSettings& settings)
      : database_(database), builder_(settings) {}

  Timeline read() && {
    database_.for_each("StringIds", {"id", "value"},
                       [&](const Row& row) { strings_[row.integer(0)] = row.text(1); });
    read_gpus();
    read_kernels();
    read_copies();
    read_host();
    database_.for_each("TARGET_INFO_SESSION_START_TIME", {"utcEpochNs"},
                       [&](const Row& row) { builder_.timeline.origin_ns = row.integer(0); });
    return std::move(builder_.timeline);
  }

 private:
  static constexpr int kOwn = 6;  // the first column after those that all GPU work has
  static constexpr int kThreadBits = 24;

  std::string_view string_at(const Row& row, int column) { return strings_[row.integer(column)]; }

  /// Each process counts its own from 1.
  uint32_t correlation(int64_t global_id, int64_t id) {
    const size_t process =
        processes_.try_emplace(global_id >> kThreadBits, processes_.size()).first->second;
    return static_cast<uint32_t>(static_cast<uint64_t>(id) + process * 0x9E3779B1);
  }

  void read_gpus() {
    const auto read = [&](const Row& row) {
      const Device device{row.integer(0), std::string(row.text(1)),
                          static_cast<int>(row.integer(2)), static_cast<int>(row.integer(3)),
                          number(row, 4)};
      if (row.has(0)) gpus_.try_emplace(device.id, device);
    };
    database_.for_each(
        "TARGET_INFO_CUDA_GPU",
        {"deviceId", "name", "numMultiprocessors", "computeCapabilityMajor", "globalMemorySize"},
        read);
    for (const char* id : {"cuDevice", "id"})
      database_.for_each("TARGET_INFO_GPU", {id, "name", "smCount", "computeMajor", "totalMemory"},
                         read);
  }

  /// Two processes may each call their own GPU 0.
  int64_t device_number(int64_t process, int64_t id) {
    const auto [place, is_new] = devices_.try_emplace({process, id}, id);
    if (!is_new) return place->second;
    std::vector<Device>& devices = builder_.timeline.devices;
    while (
        std::any_of(devices.begin(), devices.end(),
                    [number = place->second](const Device& known) { return known.id == number; }))
      place->second = static_cast<int64_t>(static_cast<uint64_t>(place->second) + 1);
    devices.push_back(gpus_.contains(id) ? gpus_[id]
                      : gpus_.empty()    ? Device{}
                                         : gpus_.begin()->second);
    return devices.back().id = place->second;
  }

  template <typename Name, typename Complete>
  void read_work(const char* table, GpuKind kind, const Columns& own, Name name,
                 Complete complete) {
    Columns columns{"start", "end", "globalPid", "deviceId", "streamId", "correlationId"};
    columns.insert(columns.end(), own.begin(), own.end());
    database_.for_each(std::string("CUPTI_ACTIVITY_KIND_") + table, columns, [&](const Row& row) {
      GpuEvent* event =
          builder_.add_gpu(name(row), kind, {row.integer(0), row.integer(1)},
                           device_number(row.integer(2), row.integer(3)), row.integer(4));
      if (event == nullptr) return;
      if (row.has(5)) event->correlation = correlation(row.integer(2), row.integer(5));
      complete(row, *event);
    });
  }

  void read_kernels() {
    const Columns columns{"demangledName",
                          "shortName",
                          "gridX",
                          "gridY",
                          "gridZ",
                          "blockX",
                          "blockY",
                          "blockZ",
                          "registersPerThread",
                          "staticSharedMemory",
                          "dynamicSharedMemory"};
    read_work(
        "KERNEL", GpuKind::kKernel, columns,
        [&](const Row& row) { return string_at(row, row.has(kOwn) ? kOwn : kOwn + 1); },
        [](const Row& row, GpuEvent& event) {
          const auto volume = [&](int x) {
            return number(row, x) * number(row, x + 1) * number(row, x + 2);
          };
          event.blocks = static_cast<uint32_t>(std::clamp(volume(kOwn + 2), 0.0, 4e9));
          event.set_block(volume(kOwn + 5), number(row, kOwn + 8),
                          number(row, kOwn + 9) + number(row, kOwn + 10));
        });
    read_work(
        "GRAPH_TRACE", GpuKind::kWholeGraph, {}, [](const Row&) { return "(a whole CUDA graph)"; },
        [&](const Row&, GpuEvent&) { builder_.timeline.defects.add(Defect::kWholeGraph); });
  }

  void read_copies() {
    const auto set_bytes = [](const Row& row, GpuEvent& event) {
      event.bytes = static_cast<uint64_t>(std::max<int64_t>(row.integer(kOwn), 0));
    };
    read_work(
        "MEMCPY", GpuKind::kCopy, {"bytes", "copyKind", "srcKind", "dstKind"},
        [](const Row& row) { return copy_name(row.integer(kOwn + 1), row, kOwn + 2); }, set_bytes);
    read_work(
        "MEMSET", GpuKind::kMemset, {"bytes"}, [](const Row&) { return "Memset (Device)"; },
        set_bytes);
  }

  void read_host() {
    database_.for_each(
        "CUPTI_ACTIVITY_KIND_RUNTIME", {"start", "end", "globalTid", "nameId", "correlationId"},
        [&](const Row& row) {
          const std::string_view name = without_prefix(string_at(row, 3), "__");
          HostEvent* call = builder_.add_host(name.substr(0, name.find('_')), HostKind::kCall,
                                              {row.integer(0), row.integer(1)}, row.integer(2));
          if (call != nullptr && row.has(4)) call->id = correlation(row.integer(2), row.integer(4));
        });
    database_.for_each(
        "NVTX_EVENTS", {"start", "end", "globalTid", "text", "textId"}, [&](const Row& row) {
          if (!row.has(1)) return;  // a mark, a name, or a range that was never closed
          builder_.add_host(row.has(3) ? row.text(3) : string_at(row, 4), HostKind::kAnnotation,
                            {row.integer(0), row.integer(1)}, row.integer(2));
        });
  }

  const Database& database_;
  TimelineBuilder builder_;
  std::unordered_map<int64_t, std::string> strings_;
  std::map<int64_t, Device> gpus_;
  std::map<std::pair<int64_t, int64_t>, int64_t> devices_;
  std::map<int64_t, size_t> processes_;
};

}  // namespace

Timeline read_nsys(const Database& database, const ReadSettings& settings) {
  // rocprofv3 adds a suffix to each table's name, and gives the plain name to a view.
  if (std::ranges::any_of(database.tables(), [](auto& name) { return name.starts_with("rocpd_"); }))
    throw Error(
        "it is a rocpd database, which is not read. Record with rocprofv3 --output-format json.");
  if (!database.has_table("StringIds"))
    throw Error(
        "it is an SQLite database, but not one from Nsight Systems. Give the output of `nsys "
        "export --type sqlite`.");
  return NsysDatabase(database, settings).read();
}

}  // namespace ridgeline

namespace ridgeline::readers::nsys {
namespace {

bool recognises(const ReaderInput& input) { return input.head.starts_with(kSqliteMagic); }

bool is_plain_database(const std::string& path) {
  std::error_code absent;
  std::string magic(kSqliteMagic.size(), '\0');
  if (std::filesystem::is_regular_file(path, absent))
    std::ifstream(path).read(magic.data(), std::ssize(magic));
  return path != "-" && magic == kSqliteMagic;
}

std::optional<Timeline> read(const ReaderInput& input) {
  const ReadSettings& settings = input.settings;
  if (is_plain_database(input.path)) return read_nsys(Database::from_file(input.path), settings);
  return read_nsys(Database::from_bytes(read_whole(input.source, memory_limit_bytes(settings))),
                   settings);
}

}  // namespace

const Reader kReader{recognises, read};

}  // namespace ridgeline::readers::nsys
