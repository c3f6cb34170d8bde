// Prints the fields of every result, and the fixes, for scripts/generate.py.

#include <iostream>
#include <type_traits>

#include "base/io/json_writer.h"
#include "predict/fixes/fix.h"
#include "report/results/attachment.h"
#include "report/results/diff_fields.h"
#include "report/results/plan_fields.h"
#include "report/results/report_fields.h"
#include "report/results/verification_fields.h"
#include "report/results/whatif_fields.h"
#include "search/plan/estimate_fields.h"
#include "search/tune/tuning_fields.h"

namespace ridgeline {
namespace {

struct Described {
  std::string name;
  std::string type;  // as Python spells it
  std::string meaning;
};
using Types = std::vector<std::pair<std::string, std::vector<Described>>>;

/// Notes the fields of one type, and then adds it to the others.
class Describer {
 public:
  explicit Describer(Types& types) : types_(types) {}
  /// The first name stands, since a type lists its base's fields after giving its own.
  void of_type(std::string_view name) { name_ = name_.empty() ? name : name_; }
  template <typename T>
  void operator()(std::string_view name, const T& value, std::string_view meaning = "") {
    fields_.push_back({std::string(name), type_of(value), std::string(meaning)});
  }

  template <typename T>
  std::string type_of(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return std::is_same_v<T, bool> ? "bool" : std::is_integral_v<T> ? "int" : "float";
    } else {
      Describer inner(types_);
      list_fields(inner, value);
      if (std::ranges::count(types_, inner.name_, &Types::value_type::first) == 0)
        types_.emplace_back(inner.name_, inner.fields_);
      return inner.name_;
    }
  }
  std::string type_of(const std::string& /*text*/) { return "str"; }
  std::string type_of(Range /*range*/) { return "Range"; }
  template <typename T>
  std::string type_of(const std::optional<T>& /*maybe*/) {
    return type_of(T()) + " | None";
  }
  template <typename T>
  std::string type_of(const std::vector<T>& /*items*/) {
    return "list[" + type_of(T()) + "]";
  }

 private:
  Types& types_;
  std::string name_;
  std::vector<Described> fields_;
};

std::string describe() {
  Types types;
  Describer describer(types);
  describer.type_of(Report());
  describer.type_of(WhatIf());
  describer.type_of(Diff());
  describer.type_of(ServingPlan());
  describer.type_of(TrainingPlan());
  describer.type_of(Tuning{.trials = {{.step_ms = 1}}});
  describer.type_of(Verification());
  describer.type_of(Attachment{});
  describer.type_of(Estimated());

  JsonWriter json;
  json.object([&] {
    json.key("types").object([&] {
      for (const auto& [name, fields] : types) {
        json.key(name).objects(fields, [&](const Described& field) {
          json.field("name", field.name);
          json.field("type", field.type);
          json.field("meaning", field.meaning);
        });
      }
    });
    json.key("fixes").objects(all_fixes(), [&](const Fix* fix) {
      json.field("id", fix->id);
      json.field("amount", fix->amount);
      json.field("has_applier", fix->has_applier());
      json.field("predicts", fix->predicts);
      json.field("charges", fix->charges);
    });
  });
  return std::move(json).finish();
}

}  // namespace

}  // namespace ridgeline

int main() { std::cout << ridgeline::describe(); }
