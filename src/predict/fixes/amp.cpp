// Autocast: matrix ops cast their inputs to half precision, a list of delicate ops cast theirs to
// fp32, and the rest take the widest type that they are given. The backward pass mirrors each op
// and each cast. The casts, and what stays in fp32, are why it gains less than casting the model.

#include <fmt/core.h>

#include <unordered_map>
#include <utility>

#include "base/lists.h"
#include "base/text.h"
#include "base/units.h"
#include "job/editing.h"
#include "predict/fixes/fix.h"
#include "predict/fixes/fused_attention.h"

namespace ridgeline::fixes::amp {
namespace {

bool stays_in_fp32(const Op& op) {
  const Work& work = *op.work;
  if (work.op_class == OpClass::kNorm) return work.form == Form::kPlain;
  return work.op_class == OpClass::kSoftmax || work.op_class == OpClass::kLoss ||
         is_one_of(without_prefix(op.name, "aten::"),
                   {"pow", "exp", "expm1", "log", "log1p", "log2", "rsqrt", "reciprocal",
                    "softplus", "sum", "prod", "cumsum", "norm"});
}

class Autocast {
 public:
  Autocast(Program& program, const Machine& machine)
      : program_(program), constants_(machine.constants), half_(half_type(*machine.gpu)) {}

  void add(Op op) {
    if (!op.is_modelled() || op.pass == Pass::kOptimizer || !is_float(op.work->dtype) ||
        op.work->dtype == Dtype::kFp64) {
      ops_.push_back(std::move(op));
    } else if (op.is_compiled) {
      // Inductor folds the casts into its kernels.
      if (!stays_in_fp32(op)) set_float_type(op.edit_work(), half_);
      ops_.push_back(std::move(op));
    } else {
      op.pass == Pass::kForward ? add_forward(std::move(op)) : add_backward(std::move(op));
    }
  }
  std::vector<Op> take_ops() { return std::move(ops_); }

 private:
  /// What the backward pass needs to know of a forward op.
  struct Forward {
    Dtype dtype = Dtype::kFp32;
    std::vector<Work> casts_back;
    Renaming cast_of;  // the copies that it saves
  };

  void add_forward(Op op) {
    Work work = *op.work;
    for (Operand& operand : work.reads) {
      if (const auto found = types_.find(operand.id); found != types_.end())
        operand.dtype = found->second;
    }
    const bool is_matrix = is_matrix_class(work.op_class);
    const bool casts_inputs = is_matrix || stays_in_fp32(op);
    // A convolution's bias is added in place, by an op of its own.
    const bool adds_bias = op.name == "aten::add_" && !ops_.empty() &&
                           ops_.back().is(OpClass::kConvolution) &&
                           ops_.back().sequence == op.sequence;
    Dtype dtype = is_matrix || adds_bias ? half_ : Dtype::kFp32;
    if (!casts_inputs && !adds_bias) dtype = widest_read(work);

    Forward& forward = forward_[op.sequence];
    forward.dtype = dtype;
    for (Operand& operand : work.reads) {
      if (!is_float(operand.dtype) || operand.dtype == dtype) continue;
      Work cast = cast_work(operand, dtype);
      forward.casts_back.push_back(cast_work(cast.writes[0], operand.dtype));
      if (casts_inputs || adds_bias) {
        cast.writes[0].id = forward.cast_of[operand.id] = program_.add_tensor();
        ops_.push_back(new_op(program_, op, "cast", cast, constants_.eager_op_host_ns));
        operand = cast.writes[0];
      } else {
        work.is_strided = true;  // mixed types take the general kernel
      }
    }
    work.dtype = dtype;
    for (Operand& operand : work.writes) {
      if (!is_float(operand.dtype)) continue;
      operand.dtype = dtype;
      if (operand.id != kUnknownTensor) types_[operand.id] = dtype;
    }
    rename_reads(op, forward.cast_of);
    if (casts_inputs) add_host_time(program_, op, constants_.autocast_host_ns);
    finish(std::move(op), work);
  }

  void add_backward(Op op) {
    const auto forward = op.sequence == kNone ? forward_.end() : forward_.find(op.sequence);
    // The backward of a view has no forward kernel, and keeps its gradient's type.
    if (forward != forward_.end()) {
      gradient_type_ = forward->second.dtype;
      rename_reads(op, forward->second.cast_of);
    }
    Work work = *op.work;
    set_float_type(work, is_matrix_class(work.op_class) ? half_ : gradient_type_);
    std::vector<Op> casts;
    if (forward != forward_.end()) {
      std::vector<Work>& casts_back = forward->second.casts_back;
      // Each gradient is cast back to the type of its input as soon as it is there.
      for (const Operand& gradient : work.writes) {
        const auto cast = std::ranges::find(casts_back, gradient.elements, &Work::elements);
        if (cast == casts_back.end()) continue;
        cast->reads[0].id = cast->writes[0].id = gradient.id;
        casts.push_back(new_op(program_, op, "cast", *cast, constants_.eager_op_host_ns));
        casts_back.erase(cast);
      }
    }
    finish(std::move(op), work);
    append(ops_, std::move(casts));
  }

  Dtype widest_read(const Work& work) const {
    const bool is_wide =
        any_in(work.reads, [&](const Operand& o) { return is_float(o.dtype) && o.dtype != half_; });
    const bool is_narrow = any_in(work.reads, [&](const Operand& o) { return o.dtype == half_; });
    return is_narrow && !is_wide ? half_ : Dtype::kFp32;
  }

  void finish(Op op, const Work& work) {
    if (work.dtype == half_) charge_half_batch_norm(program_, op, constants_);
    if (work.bytes() != op.work->bytes()) op.edit_work() = work;
    ops_.push_back(std::move(op));
  }

  Program& program_;
  const Constants& constants_;
  Dtype half_;
  std::unordered_map<TensorId, Dtype> types_;      // of the forward pass's results
  std::unordered_map<uint32_t, Forward> forward_;  // by sequence number
  Dtype gradient_type_ = Dtype::kFp32;
  std::vector<Op> ops_;
};

RewriteResult rewrite(Job& job, double /*amount*/) {
  Program& program = job.program;
  const Dtype half = half_type(*job.machine.gpu);
  if (half == Dtype::kUnknown) return nothing_to_do("this GPU has no tensor cores");
  const Tally wide = tally(program, is_fp32_matrix_op);
  if (!are_matrix_ops_fp32(program))
    return nothing_to_do("the matmuls and convolutions are not in fp32");

  fused_attention::fuse_fallen_back(job);
  Autocast autocast(program, job.machine);
  for (Op& op : program.ops) autocast.add(std::move(op));
  program.ops = autocast.take_ops();
  return validated(applied(
      fmt::format("{} of GPU time is in fp32 matmuls and convolutions",
                  format_percent(wide.gpu_share)),
      half == Dtype::kBf16
          ? HowTo(AdviceKind::kAutocastBf16,
                  "with torch.autocast(\"cuda\", torch.bfloat16):  # around forward and loss")
          : HowTo(AdviceKind::kAutocastFp16,
                  "with torch.autocast(\"cuda\", torch.float16):  # train with "
                  "torch.amp.GradScaler")));
}

}  // namespace

const Fix kFix{
    .id = "amp",
    .rewrite = rewrite,
    .needs = Needs::kShapesAndGpu,
    .is_well_known = true,
    .recipe = "tensor-cores",
    .predicts = "autocast to bf16, or to fp16 on older GPUs",
    .charges =
        "each cast, its mirror in the backward pass, their host time; norms, softmax, sums and "
        "losses stay fp32",
};

}  // namespace ridgeline::fixes::amp
