#pragma once

#include <string>
#include <vector>

#include "ridgeline/gpu.h"
#include "ridgeline/results/report.h"
#include "ridgeline/results/whatif.h"
#include "ui/render/screen.h"

namespace ridgeline {

enum class TableBy : uint8_t { kOp, kKernel, kClass, kAnnotation, kModule, kSource, kPhase };

struct ReportView {
  size_t top = 5;
  TableBy by = TableBy::kOp;
};

std::string render_report(const Report& report, ReportView view, ScreenStyle style);
std::string render_whatif(const WhatIf& whatif, ScreenStyle style);
std::string render_warnings(const std::vector<Note>& warnings, ScreenStyle style);
std::string render_gpus(const std::vector<Gpu>& gpus, ScreenStyle style);

}  // namespace ridgeline
