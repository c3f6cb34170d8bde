#pragma once

// The profilers' text tables. Each reader adds to a timeline, and is in the file of its name.

#include "decode/tables/numbers.h"
#include "decode/timeline_builder.h"

namespace ridgeline::tables {

/// Nothing if the text holds no table that is known.
std::optional<Timeline> read_tables(std::string_view text, const ReadSettings& settings);

bool is_ncu(const Table& table);
void read_ncu(const Table& table, TimelineBuilder& builder);

/// From `nsys stats`, and from rocprof.
bool is_kernel_list(const Table& table);
void read_kernel_list(const Table& table, TimelineBuilder& builder);

bool is_smi(const Table& table);
void read_smi(const Table& table, TimelineBuilder& builder);

}  // namespace ridgeline::tables
