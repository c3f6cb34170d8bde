#include "job/editing.h"

#include <cmath>
#include <unordered_map>

#include "base/lists.h"
#include "base/text.h"
#include "machine/hardware/rates.h"

namespace ridgeline {

Op new_op(const Program& program, const Op& like, std::string_view name, const Work& work,
          double host_ns, int kernels) {
  Op op{.name = name,
        .pass = like.pass,
        .work = std::make_shared<Work>(work),
        .sequence = like.sequence,
        .thread = like.thread,
        .is_compiled = like.is_compiled,
        .is_repeat = like.is_repeat,
        .discards_activations = like.discards_activations,
        .is_recomputed = like.is_recomputed,
        .origin = like.origin};
  const bool in_graph = like.is_in_graph();
  op.actions.assign(static_cast<size_t>(kernels),
                    {.kind = Action::Kind::kLaunch,
                     .host_ns = in_graph ? 0 : program.host_ns(host_ns, like.pass) / kernels,
                     .stream = like.stream(),
                     .name = name,
                     .traits = {work.op_class, work.dtype},
                     .in_graph = in_graph});
  return op;
}

void add_host_time(const Program& program, Op& op, double host_ns) {
  for (Action& action : op.actions) {
    if (action.kind != Action::Kind::kLaunch || action.in_graph) continue;
    action.host_ns += program.host_ns(host_ns, op.pass);
    return;
  }
}

void repeat(Op& op, double times) {
  for (Action& action : op.actions) {
    action.host_ns *= times;
    action.repeats *= times;
  }
}

std::vector<Op> repeated_passes(const Program& program, double times) {
  std::vector<Op> ops;
  for (const Op& op : program.ops) {
    if (op.pass == Pass::kOptimizer || times <= 0) continue;
    repeat(ops.emplace_back(op), times);
    ops.back().stores_gradient = false;
    ops.back().is_repeat = true;
  }
  return ops;
}

void rename_reads(Op& op, const Renaming& renaming) {
  const auto is_renamed = [&](const Operand& read) {
    return read.id != kUnknownTensor && renaming.contains(read.id);
  };
  if (!any_in(op.work->reads, is_renamed)) return;
  const bool is_as_measured = op.work == op.measured_work;
  for (Operand& read : op.edit_work().reads) {
    if (is_renamed(read)) read.id = renaming.at(read.id);
  }
  if (is_as_measured) op.measured_work = op.work;
}

Work cast_work(Operand from, Dtype to) {
  Operand result = from;
  result.dtype = to;
  Work work{OpClass::kCopy, to, 0, {from}, {result}};
  // PyTorch has vector kernels for narrowing a float, and a general one for widening it.
  work.is_strided = element_bytes(to) > element_bytes(from.dtype);
  return work;
}

Work strided_copy_work(const Operand& from, Dtype to) {
  Work work = cast_work(from, to);
  work.is_strided = true;
  return work;
}

void align(Matmul& matmul) {
  for (double* size : {&matmul.m, &matmul.n, &matmul.k}) *size = std::ceil(*size / 16) * 16;
}

Dtype half_type(const Gpu& gpu) {
  for (const Dtype dtype : {Dtype::kBf16, Dtype::kFp16}) {
    if (tensor_flop_per_ns(gpu, dtype) > 0) return dtype;
  }
  return Dtype::kUnknown;
}

void charge_half_batch_norm(const Program& program, Op& op, const Constants& constants) {
  if (op.work->form == Form::kBatchStatistics || op.work->form == Form::kBatchScale) {
    add_host_time(program, op, constants.eager_op_host_ns);
  }
}

bool keeps_gradient(const Op& op) {
  return op.stores_gradient || contains(op.called, "AccumulateGrad");
}

bool is_fp32_matrix_op(const Op& op) {
  return op.is_modelled() && is_matrix_class(op.work->op_class) &&
         (op.work->dtype == Dtype::kFp32 || op.work->dtype == Dtype::kTf32);
}

bool is_half_matrix_op(const Op& op) {
  return is_matrix_class(op.work->op_class) && is_half(op.work->dtype);
}

bool are_matrix_ops_fp32(const Program& program) {
  const auto flop_of = [&](auto test) {
    return sum_over(program.ops, [&](const Op& op) { return test(op) ? op.work->flop : 0; });
  };
  return flop_of(is_fp32_matrix_op) > flop_of(is_half_matrix_op);
}

bool is_half_linear(const Op& op) {
  const Work& work = *op.work;
  return op.is(OpClass::kGemm) && is_half(work.dtype) && work.form == Form::kPlain &&
         work.matmul.batch == 1 && (work.reads[1].is_weight || work.writes[0].is_weight);
}

Shapes weight_shapes(const Program& program) {
  Shapes shapes;
  for (const Op& op : program.ops) {
    for (const std::vector<Operand>* operands : {&op.work->reads, &op.work->writes}) {
      for (const Operand& operand : *operands) {
        if (operand.is_weight && operand.shape != 0) shapes.insert(operand.shape);
      }
    }
  }
  return shapes;
}

std::string costliest_place(const Program& program,
                            const std::function<double(const Op&)>& weight) {
  std::unordered_map<const Origin*, double> weights;
  const Origin* costliest = &kUnknownOrigin;
  double most = 0;
  for (const Op& op : program.ops) {
    if (op.origin->file.empty() && op.origin->module == nullptr) continue;
    const double sum = weights[op.origin] += weight(op);
    if (sum <= most) continue;
    most = sum;
    costliest = op.origin;
  }
  return costliest->describe();
}

std::string place_of(const Program& program, const std::function<bool(const Op&)>& test) {
  return costliest_place(program, [&](const Op& op) { return test(op) ? 1 + op.gpu_ns() : 0; });
}

bool has_loader(const Program& program) {
  return any_in(program.ops, [](const Op& op) { return op.has(Action::Kind::kLoad); });
}

}  // namespace ridgeline
