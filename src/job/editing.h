#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "job/job.h"

// What several rewrites need.
namespace ridgeline {

/// A new op that runs beside `like`: in its pass, on its thread and its stream. `host_ns` is for a
/// host of usual speed.
Op new_op(const Program& program, const Op& like, std::string_view name, const Work& work,
          double host_ns, int kernels = 1);

/// Adds host time, given for a host of usual speed, to an op's first launch.
void add_host_time(const Program& program, Op& op, double host_ns);

/// Lets an op stand for so many runs of itself, or for a share of one.
void repeat(Op& op, double times);
/// The forward and backward passes, as if run so many times.
std::vector<Op> repeated_passes(const Program& program, double times);

using Renaming = std::unordered_map<TensorId, TensorId>;
/// Has an op read other tensors in place of some, which does not change its time.
void rename_reads(Op& op, const Renaming& renaming);

/// The result has the id of `from`, and so takes its place for the ops after.
Work cast_work(Operand from, Dtype to);
/// A copy that changes the layout, and so takes the general kernel.
Work strided_copy_work(const Operand& from, Dtype to);
/// Rounds its sizes up to those that the fast kernels take.
void align(Matmul& matmul);

/// bf16 where the GPU has it, else fp16; unknown if it has tensor cores for neither.
Dtype half_type(const Gpu& gpu);
/// In half precision a batch norm takes more launches. Other ops are left alone.
void charge_half_batch_norm(const Program& program, Op& op, const Constants& constants);

/// Whether autograd stores a gradient or adds it up, which no graph or compiler takes over.
bool keeps_gradient(const Op& op);
bool is_fp32_matrix_op(const Op& op);
bool is_half_matrix_op(const Op& op);
/// By their arithmetic, not their number: LoRA puts two small fp32 matmuls beside each 16-bit one.
bool are_matrix_ops_fp32(const Program& program);
/// A matmul with a weight, or for a weight's gradient, in half precision.
bool is_half_linear(const Op& op);
using Shapes = std::unordered_set<uint64_t>;
/// The shapes of the model's parameters, as far as matmuls and gradients show them.
Shapes weight_shapes(const Program& program);

/// The measured GPU time of the ops that pass a test, as a share of all, and how many they are.
struct Tally {
  double ops = 0;
  double gpu_share = 0;
};
template <typename Test>
Tally tally(const Program& program, Test test) {
  Tally found;
  double total_ns = 0;
  for (const Op& op : program.ops) {
    total_ns += op.gpu_ns();
    if (!test(op)) continue;
    ++found.ops;
    found.gpu_share += op.gpu_ns();
  }
  if (total_ns > 0) found.gpu_share /= total_ns;
  return found;
}

/// The place in the user's code whose ops weigh most, or "".
std::string costliest_place(const Program& program, const std::function<double(const Op&)>& weight);
/// By the kernel time of the ops that pass a test.
std::string place_of(const Program& program, const std::function<bool(const Op&)>& test);
/// Whether the step waits for a DataLoader.
bool has_loader(const Program& program);

}  // namespace ridgeline
