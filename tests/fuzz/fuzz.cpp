// libFuzzer's entry. Each input goes to the parser that its content picks, or to the readers of
// descriptions, and on through whatever uses its result. Only `Error` may come back.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "analysis/estimates.h"
#include "base/environment.h"

#include "hardware/catalogue.h"
#include "render/terminal.h"
#include "ridgeline/whatif.h"

using namespace ridgeline;

namespace {

constexpr const char* kServer = "corpus/server.json";

std::string as_file(const uint8_t* bytes, size_t size, int slot = 0) {
  static const std::array descriptors{memfd_create("first", 0), memfd_create("second", 0)};
  const int descriptor = descriptors.at(static_cast<size_t>(slot));
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, bytes, size, 0) < 0) std::abort();
  return "/proc/self/fd/" + std::to_string(descriptor);
}

void use_recording(const std::vector<std::string>& paths) {
  const Options options{
      .threads = 1, .max_memory_gib = 0.25, .draws_pictures = true, .model = "gpt2"};
  const Report result = report(paths, options);
  render_report(result, {}, {});
  to_html(result);
  to_json(whatif(paths,
                 {.apply = {"checkpointing,grad-accumulation,bucket-size"},
                  .check_replay = true,
                  .on = "B200"},
                 options));
  to_json(whatif(
      paths,
      {.batch_scale = 2, .gpus = 16, .tensor_parallel = 2, .pipeline_parallel = 2, .sharded = true},
      options));
}

/// A GPU, a cluster, a model and a list of prices are all small texts that a user writes.
void use_description(const std::string& path) {
  const auto attempt = [](auto use) {
    try {
      use();
    } catch (const Error&) {
      return;
    }
  };
  attempt([&] {
    to_json(whatif({kServer}, {.on = find_gpu(path).name.empty() ? "" : path}, {.model = "gpt2"}));
  });
  attempt([&] {
    estimate("transformer",
             {{"model", "gpt2"}, {"gpus", "16"}, {"layers", "1"}, {"cluster", path}});
  });
  attempt([&] { estimate("transformer", {{"model", path}, {"mode", "decode"}, {"layers", "2"}}); });
  attempt([&] { report({kServer}, {.prices = {path}}); });
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const bool is_description = environment("RIDGELINE_FUZZ") == "description";
  try {
    // A zero byte parts two ranks of one job.
    const auto first = static_cast<size_t>(std::find(bytes, bytes + size, 0) - bytes);
    if (is_description) {
      use_description(as_file(bytes, size));
    } else if (first > 0 && bytes[0] == '{' && first + 1 < size) {
      use_recording({as_file(bytes, first), as_file(bytes + first + 1, size - first - 1, 1)});
    } else {
      use_recording({as_file(bytes, size)});
    }
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
