// libFuzzer's entry. Each input goes to the parser that its content picks, or to the readers of
// descriptions, and on through whatever uses its result. Only `Error` may come back.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>

#include "base/environment.h"
#include "machine/hardware/catalogue.h"
#include "ridgeline/whatif.h"
#include "search/plan/estimates.h"
#include "ui/render/terminal.h"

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
      .threads = 1, .max_memory_gib = 0.25, .draws_timelines = paths.size() > 1, .model = "gpt2"};
  const Report result = report(paths, options);
  render_report(result, {}, {});
  to_json(result);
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

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t most);

/// Random bytes seldom make a number that is both well formed and absurd, so half of the mutations
/// do.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t most, unsigned seed) {
  constexpr auto kNumbers = std::to_array<std::string_view>(
      {"0", "1", "-1", "7", "65536", "4294967295", "1e15", "3999999999999999", "-3999999999999999",
       "9223372036854775807", "1e-9", "1e308"});
  std::minstd_rand random(seed);
  if (size == 0 || random() % 2 == 0) return LLVMFuzzerMutate(bytes, size, most);
  std::string text(bytes, bytes + size);
  for (auto changes = 1 + random() % 4; changes > 0; --changes) {
    const size_t first = text.find_first_of("0123456789", random() % text.size());
    if (first != std::string::npos)
      text.replace(first, text.find_first_not_of("0123456789.", first) - first,
                   kNumbers.at(random() % kNumbers.size()));
  }
  return text.copy(reinterpret_cast<char*>(bytes), most);
}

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
// NOLINTEND(readability-identifier-naming)
