#include "decode/xla/profile.h"

#include <fmt/core.h>

#include <charconv>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline::xla {
namespace {

constexpr size_t kDeepestScope = 32;

std::optional<int64_t> whole_number(std::string_view text) {
  int64_t number = 0;
  const bool is_read =
      std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  return is_read ? std::optional(number) : std::nullopt;
}

/// The product of the numbers after a key, as in "grid:8192,1,1"; 0 if there is no such key.
double detail(std::string_view details, std::string_view key) {
  for (const std::string_view word : split(details, ' ')) {
    if (!word.starts_with(key)) continue;
    double product = 1;
    for (const std::string_view factor : split(word.substr(key.size()), ','))
      product *= static_cast<double>(whole_number(factor).value_or(0));
    return std::clamp(product, 0.0, 1e15);
  }
  return 0;
}

/// As PyTorch's profiler names it, which is what the rest of ridgeline reads.
std::string name_of_copy(const Event& copy) {
  const char* host = contains(copy.details, "pageable") ? "Pageable"
                     : contains(copy.details, "pinned") ? "Pinned"
                                                        : "Host";
  if (contains_any(copy.name, {"H2D", "HtoD", "HostToDevice"}))
    return fmt::format("Memcpy HtoD ({} -> Device)", host);
  if (contains_any(copy.name, {"D2H", "DtoH", "DeviceToHost"}))
    return fmt::format("Memcpy DtoH (Device -> {})", host);
  return contains(copy.name, "P2P") ? "Memcpy PtoP" : "Memcpy DtoD";
}

/// "jit(step)/transpose(jvp(encoder))/layer_3/dot_general" is in encoder, and then in layer_3.
std::vector<std::string_view> modules_in(std::string_view scope) {
  std::vector<std::string_view> parts = split(scope, '/');
  if (!parts.empty()) parts.pop_back();
  std::vector<std::string_view> modules;
  for (std::string_view part : parts) {
    if (contains(part, "jit(") || part == "gradient_tape") continue;
    part.remove_prefix(part.rfind('(') + 1);
    part = part.substr(0, part.find(')'));
    if (!part.empty() && modules.size() < kDeepestScope) modules.push_back(part);
  }
  return modules;
}

}  // namespace

void Event::note(std::string_view key, std::string_view value) {
  if (key == "correlation_id") {
    correlation = static_cast<uint32_t>(whole_number(value).value_or(kNone));
  } else if (key == "step_num") {
    step = whole_number(value);
  } else if (is_one_of(key,
                       {"kernel_details", "memcpy_details", "memset_details", "Memset_details"})) {
    details = value;
    is_copy = key == "memcpy_details";
    is_memset = key.ends_with("set_details");
  } else if (is_one_of(key, {"name", "tf_op", "annotation"}) && contains(value, "/")) {
    scope = value;
  }
}

std::optional<int64_t> gpu_of_plane(std::string_view name) {
  constexpr std::string_view kGpu = "/device:GPU:";
  const size_t at = name.find(kGpu);
  // TensorFlow 1 lists each kernel again under "/device:GPU:0/stream:all".
  if (at == std::string_view::npos || contains(name.substr(at + 1), "/")) return std::nullopt;
  return whole_number(name.substr(at + kGpu.size()));
}

void Profile::add(std::string_view plane, int64_t line, std::string_view line_name,
                  const Event& event) {
  has_tpu_ |= contains(plane, "/device:TPU");
  // A GPU's other lines, such as "XLA Ops" and "Steps", show the same time again.
  if (const std::optional<int64_t> device = gpu_of_plane(plane)) {
    if (line_name.starts_with("Stream #") || !event.details.empty()) add_gpu(*device, line, event);
  } else if (contains(plane, "/host:CPU")) {
    add_host(line, event);
  }
}

void Profile::add_gpu(int64_t device, int64_t stream, const Event& event) {
  const GpuKind kind = event.is_copy || event.name.starts_with("Memcpy")     ? GpuKind::kCopy
                       : event.is_memset || event.name.starts_with("Memset") ? GpuKind::kMemset
                                                                             : GpuKind::kKernel;
  std::string name(kind == GpuKind::kCopy     ? name_of_copy(event)
                   : kind == GpuKind::kMemset ? "Memset"
                                              : std::string(event.name));
  if (name.ends_with(".kd")) name.resize(name.size() - 3);
  GpuEvent* added = builder_.add_gpu(name, kind, event.span, device, stream);
  if (added == nullptr) return;
  added->correlation = event.correlation;
  added->bytes = static_cast<uint64_t>(
      std::max(detail(event.details, "size:"), detail(event.details, "num_bytes:")));
  added->blocks = static_cast<uint32_t>(std::min(detail(event.details, "grid:"), 4e9));
  added->set_block(
      detail(event.details, "block:"), detail(event.details, "regs:"),
      detail(event.details, "static_shared:") + detail(event.details, "dynamic_shared:"));
  if (event.scope.empty() || event.correlation == kNone) return;
  // A graph's kernels share one launch, which is then in no one scope.
  const auto [known, is_new] = scopes_.try_emplace(event.correlation, event.scope);
  if (!is_new && known->second != event.scope) known->second.clear();
}

void Profile::add_host(int64_t thread, const Event& event) {
  if (event.correlation != kNone) {
    // Older releases name a launch after its kernel.
    const bool is_api = event.name.starts_with("cu") || event.name.starts_with("hip");
    const std::string_view name = is_api && !contains(event.name, "_kernel")
                                      ? event.name.substr(0, event.name.find(' '))
                                      : "LaunchKernel";
    if (HostEvent* call = builder_.add_host(name, HostKind::kCall, event.span, thread))
      call->id = event.correlation;
  } else if (event.step) {
    builder_.add_host(fmt::format("ProfilerStep#{}", *event.step), HostKind::kAnnotation,
                      event.span, thread);
  } else if (event.name.ends_with(" block_until_ready")) {
    builder_.add_host("Synchronize (block_until_ready)", HostKind::kCall, event.span, thread);
  } else if (!event.name.starts_with('$')) {
    // Those with a '$' are Python's frames, which have no folders to tell whose they are.
    builder_.add_host(event.name, HostKind::kAnnotation, event.span, thread);
  }
}

/// A named scope becomes a module's frame around the launch.
void Profile::add_scopes() {
  std::vector<HostEvent> scoped;  // copies, since adding a frame moves the events
  for (const HostEvent& event : builder_.timeline.host) {
    if (scopes_.contains(event.id)) scoped.push_back(event);
  }
  for (const HostEvent& call : scoped) {
    for (const std::string_view module : modules_in(scopes_.at(call.id)))
      builder_.add_frame_around(call, fmt::format("nn.Module: {}", module));
  }
}

Timeline Profile::finish() && {
  if (builder_.timeline.gpu.empty()) {
    throw Error(
        has_tpu_ ? "it is XLA's profile of a TPU, and ridgeline models only GPUs. Open it in XProf."
                 : "it is a profile of JAX or TensorFlow in which no GPU ran anything. Check that "
                   "the profiler could load CUPTI, and give its xplane.pb.");
  }
  add_scopes();
  return std::move(builder_.timeline);
}

}  // namespace ridgeline::xla
