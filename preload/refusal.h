#pragma once

namespace ridgeline::preload {

/// Whether this is a launcher that would escape isolation. If so ridgeline is told, and ends the
/// job.
bool is_refused(const char* path, char* const* words);

}  // namespace ridgeline::preload
