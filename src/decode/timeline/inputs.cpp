#include "decode/timeline/inputs.h"

#include <charconv>
#include <cmath>

#include "base/text.h"

namespace ridgeline {
namespace {

constexpr char kSeparator = '\x1f';
constexpr double kMaxElements = 1e15;

/// The items of a JSON list, as text. Strings lose their quotes.
std::vector<std::string_view> items_of(std::string_view list) {
  std::vector<std::string_view> items;
  list = trimmed(list);
  if (list.size() < 2 || list.front() != '[') return items;
  int depth = 0;
  bool quoted = false;
  size_t start = 1;
  for (size_t i = 1; i < list.size(); ++i) {
    const char c = list[i];
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (depth == 0 && (c == ',' || c == ']')) {
      const std::string_view item = trimmed(list.substr(start, i - start));
      if (item.size() >= 2 && item.front() == '"') {
        items.push_back(item.substr(1, item.size() - 2));
      } else if (!item.empty()) {
        items.push_back(item);
      }
      start = i + 1;
    }
    if (c == '[') ++depth;
    if (c == ']') --depth;
  }
  return items;
}

std::vector<int64_t> integers_of(std::string_view list) {
  std::vector<int64_t> integers;
  for (const std::string_view item : items_of(list)) {
    int64_t value = 0;
    std::from_chars(item.data(), item.data() + item.size(), value);
    integers.push_back(std::max<int64_t>(value, 0));
  }
  return integers;
}

std::vector<double> values_of(std::string_view text) {
  std::vector<double> values;
  for (const auto item : text.starts_with('[') ? items_of(text) : std::vector{text}) {
    double value = item == "True" ? 1 : 0;
    const auto read = std::from_chars(item.data(), item.data() + item.size(), value);
    if (read.ec != std::errc{} && item != "True" && item != "False") continue;
    values.push_back(std::isnan(value) ? 0 : std::clamp(value, -1e9, 1e9));
  }
  return values;
}

std::string_view item_at(const std::vector<std::string_view>& items, size_t index) {
  return index < items.size() ? items[index] : std::string_view();
}

Argument unpack_argument(const InputsText& text, bool types_recorded) {
  Argument argument;
  argument.values = values_of(text.values);
  const std::vector<std::string_view> dims = items_of(text.dims);
  argument.is_list = text.types == "TensorList" || item_at(dims, 0).starts_with('[');
  if (argument.is_list) {
    const std::vector<std::string_view> strides = items_of(text.strides);
    for (size_t i = 0; i < dims.size(); ++i) {
      argument.tensors.push_back({integers_of(dims[i]), integers_of(item_at(strides, i))});
    }
    return argument;
  }
  // Old traces call a scalar argument "Int" or "Double", and a tensor of them "int" or "double".
  const bool scalar_type = is_one_of(text.types, {"Int", "Double", "Bool"});
  const Dtype dtype = scalar_type ? Dtype::kUnknown : parse_dtype(text.types);
  if (!dims.empty() || (types_recorded && dtype != Dtype::kUnknown)) {
    argument.tensors.push_back({integers_of(text.dims), integers_of(text.strides), dtype});
  }
  return argument;
}

}  // namespace

void pack_inputs(const InputsText& text, std::string& packed) {
  packed.clear();
  for (const std::string_view list : {text.dims, text.types, text.strides, text.values}) {
    packed += list;
    packed += kSeparator;
  }
}

bool records_values(std::string_view packed) {
  return packed.size() > 1 && packed[packed.size() - 2] != kSeparator;
}

std::vector<Argument> unpack_inputs(std::string_view packed) {
  const std::vector<std::string_view> lists = split(packed, kSeparator);
  const auto dims = items_of(item_at(lists, 0));
  const auto types = items_of(item_at(lists, 1));
  const auto strides = items_of(item_at(lists, 2));
  const auto values = items_of(item_at(lists, 3));
  std::vector<Argument> arguments;
  for (size_t i = 0; i < dims.size(); ++i) {
    const InputsText one{dims[i], item_at(types, i), item_at(strides, i), item_at(values, i)};
    arguments.push_back(unpack_argument(one, !types.empty()));
    for (const Tensor& tensor : arguments.back().tensors) {
      if (!(tensor.elements() < kMaxElements)) return {};
    }
  }
  return arguments;
}

}  // namespace ridgeline
