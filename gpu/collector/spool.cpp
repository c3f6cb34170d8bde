#include "collector/spool.h"

#include <fmt/core.h>
#include <unistd.h>

#include <stdexcept>

#include "base/io/json_writer.h"
#include "base/io/output_file.h"

namespace ridgeline::collector {

Spool::Spool(const std::string& folder, uint64_t base_ns)
    : stem_(fmt::format("{}/{}", folder, getpid())), trace_(stem_ + ".trace") {
  append(fmt::format("{{\"baseTimeNanoseconds\":{},\"traceEvents\":[\n", base_ns));
}

void Spool::append(const std::string& events) {
  if (!(trace_ << events << std::flush))
    throw std::runtime_error("cannot write " + stem_ + ".trace");
}

void Spool::write_facts(const Seen& seen, bool is_complete) const {
  if (seen.first_kernel_ns == 0) return;  // a process that ran no kernel leaves no recording
  JsonWriter json(0);
  json.object([&] {
    json.field("recorder", "cupti");
    json.field("complete", is_complete);
    json.field("uuid", seen.uuid);
    json.field("dropped", seen.dropped);
    // The later half, as the first holds the start-up.
    json.field("steady_from_ns",
               seen.first_kernel_ns + (seen.last_kernel_ns - seen.first_kernel_ns) / 2);
    json.field("steady_to_ns", seen.last_kernel_ns);
  });
  write_file(stem_ + ".facts", std::move(json).finish());
}

}  // namespace ridgeline::collector
