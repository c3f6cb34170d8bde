#pragma once

#include "report/results/attachment.h"
#include "ui/render/screen.h"

namespace ridgeline {

std::string render_attachment(const Attachment& attachment, ScreenStyle style);
std::string to_json(const Attachment& attachment);

}  // namespace ridgeline
