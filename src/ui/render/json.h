#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/io/json_writer.h"
#include "report/results/common_fields.h"
#include "ridgeline/gpu.h"

namespace ridgeline {

/// Writes values as members of the object that is open. A result's own come from its `list_fields`.
class JsonFields {
 public:
  explicit JsonFields(JsonWriter& json) : json_(json) {}
  void of_type(std::string_view /*name*/) {}
  template <typename T>
  void operator()(std::string_view name, const T& value, std::string_view /*meaning*/ = "") {
    json_.key(name);
    write(value);
  }

  template <typename T>
  void write(const T& value) {
    if constexpr (requires { list_fields(*this, value); })
      json_.object([&] { list_fields(*this, value); });
    else
      json_.value(value);
  }
  void write(Range range) { json_.value(std::vector{range.low, range.high}); }
  template <typename T>
  void write(const std::optional<T>& maybe) {
    maybe ? write(*maybe) : json_.value(std::optional<bool>());
  }
  template <typename T>
  void write(const std::vector<T>& items) {
    json_.array([&] {
      for (const T& item : items) write(item);
    });
  }

 private:
  JsonWriter& json_;
};

template <typename T>
void write_field(JsonWriter& json, std::string_view name, const T& value) {
  JsonFields{json}(name, value);
}

template <typename Result>
std::string json_of(const Result& result) {
  JsonWriter json;
  JsonFields(json).write(result);
  return std::move(json).finish();
}

void write_gpu(JsonWriter& json, const Gpu& gpu);
// The results' own `to_json` are declared in include/ridgeline.
std::string to_json(const std::vector<Gpu>& gpus);

}  // namespace ridgeline
