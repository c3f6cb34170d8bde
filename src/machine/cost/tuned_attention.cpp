#include <algorithm>
#include <cmath>

#include "machine/cost/tuned_kernels.h"
#include "machine/hardware/rates.h"

namespace ridgeline {
namespace {

constexpr double kTile = 128;

/// A block takes a tile of queries through every tile of keys before it, so the last block is
/// longest.
double prefill_ns(const AttentionShape& shape, const Gpu& gpu, const Family& family) {
  const bool is_fp8 = shape.dtype == Dtype::kFp8 && gpu.fp8_tflops > 0;
  const double half_rate =
      std::max(tensor_flop_per_ns(gpu, Dtype::kFp16), vector_flop_per_ns(gpu, Dtype::kFp16)) *
      family.prefill_share;
  const double rate =
      is_fp8 ? tensor_flop_per_ns(gpu, Dtype::kFp8) * family.prefill_fp8_share : half_rate;
  // Wide heads force smaller tiles. Softmax costs the same at any head size and precision.
  const double odd_stretch = std::fmod(shape.head_size, kTile) != 0 && shape.head_size > kTile
                                 ? family.prefill_odd_stretch
                                 : 1;
  const double kv_stretch =
      !is_fp8 && shape.kv_dtype == Dtype::kFp8 ? family.prefill_kv8_stretch : 1;
  const double depth =
      odd_stretch * shape.head_size *
      (1 + family.prefill_wide_stretch * std::max(0.0, shape.head_size / kTile - 1));
  const double tile_ns =
      4 * kTile * kTile * (depth / rate + family.prefill_softmax_depth / half_rate) * gpu.sms;

  const double rows = std::ceil(shape.queries / kTile);
  const double earlier =
      std::ceil(std::max(0.0, shape.keys - shape.queries) / kTile) + family.prefill_block_tiles;
  const double filled = std::min(1.0, std::max(family.prefill_min_fill, shape.queries / kTile));
  const double blocks_ns = family.prefill_block_ns * std::sqrt(shape.head_size / kTile) *
                           shape.batch * shape.heads * rows / gpu.sms;
  const double tiles = shape.batch * shape.heads * rows * ((rows + 1) / 2 + earlier);
  const double arithmetic_ns =
      blocks_ns + kv_stretch * filled * tile_ns *
                      overlapped(tiles / gpu.sms, family.prefill_chain * (rows + earlier), 2);

  const double tokens = shape.batch * shape.queries;
  const double passes =
      shape.heads * family.prefill_query_passes + 2 * shape.kv_heads * family.prefill_key_passes;
  const double bytes =
      2 * tokens * shape.head_size * passes * (is_fp8 ? family.prefill_fp8_passes : 1);
  const double preparing_ns =
      overlapped(bytes / memory_bytes_per_ns(gpu) / (1 + cache_bytes(gpu) / bytes),
                 tokens * shape.heads * family.prefill_head_cycles / sm_cycles_per_ns(gpu), 2);
  return family.prefill_floor_ns + arithmetic_ns + preparing_ns;
}

/// A block streams one head's cache for a group of query heads. With few blocks, the keys are
/// split.
double decode_ns(const AttentionShape& shape, const Gpu& gpu, const Family& family) {
  const double element = element_bytes(shape.kv_dtype);
  const double bytes = 2 * shape.batch * shape.kv_heads * shape.keys * shape.head_size * element;
  const double missed = 1 / (1 + std::pow(family.decode_cache_share * cache_bytes(gpu) / bytes, 4));
  const double memory_ns = missed * bytes / (memory_bytes_per_ns(gpu) * family.decode_memory_share);

  const double group = shape.heads / shape.kv_heads;
  const bool is_lone = group == 1 || group > family.widest_group;
  const auto pick = [is_lone](double lone, double grouped) { return is_lone ? lone : grouped; };
  const double blocks =
      shape.batch * pick(shape.heads, shape.kv_heads * std::max(1.0, group / family.decode_group));
  const double element_cycles = pick(family.lone_element_cycles, family.decode_element_cycles);
  const double stretch = element < 2 ? pick(family.lone_fp8_stretch, family.decode_fp8_stretch) : 1;
  const bool splits = is_lone || element >= 2 || family.splits_fp8_groups > 0;
  const double key_ns =
      (pick(family.lone_key_cycles, family.decode_key_cycles) + element_cycles * shape.head_size) /
      (gpu.boost_mhz / 1e3);
  const double max_parts =
      std::min(pick(family.lone_max_parts, family.decode_max_parts),
               shape.keys / pick(family.lone_split_keys, family.decode_split_keys));
  const double parts = splits ? std::max(1.0, std::min(gpu.sms / blocks, max_parts)) : 1;
  const double waves = std::max(1.0, blocks * parts / gpu.sms);
  const double block_ns =
      pick(family.lone_block_ns, family.decode_block_ns) * std::sqrt(shape.head_size / kTile) +
      shape.keys / parts * key_ns;
  const double heads_ns = shape.batch * shape.heads * family.decode_head_cycles * shape.head_size /
                          kTile / sm_cycles_per_ns(gpu);
  return family.decode_floor_ns + heads_ns + family.decode_split_ns * (1 - 1 / parts) +
         overlapped(waves * stretch * block_ns, memory_ns, 3);
}

}  // namespace

double tuned_attention_ns(const AttentionShape& shape, const Gpu& gpu, const Family& family) {
  return shape.is_decode ? decode_ns(shape, gpu, family) : prefill_ns(shape, gpu, family);
}

}  // namespace ridgeline
