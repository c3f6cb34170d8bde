#include "decode/timeline/python_stack.h"

#include <ranges>

#include "base/lists.h"
#include "base/text.h"

namespace ridgeline {
namespace {

std::string_view function_in(std::string_view frame) {
  const size_t colon = frame.rfind("): ");
  return colon == std::string_view::npos ? "" : frame.substr(colon + 3);
}

bool is_torch_frame(std::string_view frame) {
  return frame.starts_with("torch/") || contains(frame, "-packages/torch/");
}

bool is_python_frame(std::string_view frame) {
  return frame.starts_with("<frozen") || contains(frame, "/_ridgeline_hooks/") ||
         (contains(frame, "/lib/python3") && !contains(frame, "-packages/"));
}

/// Whether a word of a function outside PyTorch begins with one of these.
bool has_function_about(PythonStack frames, Words stems) {
  return any_in(frames, [&](std::string_view frame) {
    const std::string name = is_torch_frame(frame) ? "" : lower_case(function_in(frame));
    return any_in(split(name, '_'), [&](std::string_view word) {
      return any_in(stems, [&](std::string_view stem) { return word.starts_with(stem); });
    });
  });
}

bool passes_through(PythonStack frames, Words files) {
  return any_in(frames, [&](std::string_view frame) { return contains_any(frame, files); });
}

}  // namespace

std::string place_in(PythonStack frames) {
  for (const std::string& frame : std::views::reverse(frames)) {
    if (!is_torch_frame(frame) && !is_python_frame(frame)) return frame;
  }
  return "";
}

std::string_view phase_in(PythonStack frames) {
  if (passes_through(frames, {"torch/_dynamo/convert_frame", "torch/_inductor/compile_fx",
                              "triton/compiler/", "torch/utils/cpp_extension"}))
    return "compile";
  if (passes_through(frames, {"torch/serialization.py", "torch/distributed/checkpoint/"}) ||
      has_function_about(frames, {"save"}))
    return "checkpoint";
  if (has_function_about(frames, {"eval", "validat"})) return "evaluation";
  if (passes_through(frames, {"torch/utils/data/", "accelerate/data_loader"})) return "input";
  if (passes_through(frames, {"torch/autograd/graph.py", "torch/autograd/__init__.py"}))
    return "backward";
  for (const std::string& frame : std::views::reverse(frames)) {
    if (contains_any(frame, {"torch/nn/utils/clip_grad", "torch/optim/", "torch/amp/grad_scaler"}))
      return "optimizer";
    if (contains_any(frame, {"torch/nn/modules/", "torch/nn/functional.py"})) return "forward";
  }
  return "other";
}

bool is_in_long_pause(PythonStack frames) {
  const std::string_view phase = phase_in(frames);
  // Within a model, a function that speaks of checkpoints recomputes activations.
  const bool is_in_model = phase == "forward" || phase == "backward";
  return is_one_of(phase, {"compile", "checkpoint", "evaluation"}) ||
         passes_through(frames, {"/bdb.py("}) ||
         (!is_in_model &&
          has_function_about(frames, {"checkpoint", "ckpt", "compil", "upload", "download"}));
}

std::string blocked_call_in(PythonStack frames) {
  std::string_view outermost;
  for (const std::string& frame : std::views::reverse(frames)) {
    if (is_python_frame(frame)) continue;
    const std::string_view function = function_in(frame);
    if (contains(frame, "torch/nn/parallel/distributed.py") && contains(function, "broadcast"))
      return "broadcast";
    if (!contains_any(frame, {"torch/distributed/distributed_c10d.py", "c10d_logger.py",
                              "torch/distributed/rendezvous.py"}))
      break;
    if (function != "wrapper") outermost = function;
  }
  return std::string(outermost);
}

}  // namespace ridgeline
