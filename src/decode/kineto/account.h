#pragma once

#include <optional>

#include "base/io/json_cursor.h"
#include "decode/timeline/account.h"

namespace ridgeline::kineto {

/// Nothing if it covers no step.
std::optional<Account> read_account(JsonCursor& json);

}  // namespace ridgeline::kineto
