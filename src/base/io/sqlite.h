#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace ridgeline {

inline constexpr std::string_view kSqliteMagic = "SQLite format 3";

/// A database that is only read. Everything throws `Error`.
class Database {
 public:
  static Database from_file(const std::string& path);
  static Database from_bytes(std::string bytes);

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    bool has(int column) const;
    int64_t integer(int column) const;
    std::string_view text(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  /// A view does not count, since it could compute for ever.
  std::vector<std::string> tables() const;
  bool has_table(const std::string& table) const;
  /// A table that is missing has no rows, and a column that is missing is null.
  void for_each(const std::string& table, const std::vector<std::string>& columns,
                const std::function<void(const Row&)>& visit) const;

 private:
  Database(const std::string& uri, int flags);
  void query(const std::string& sql, const std::function<void(const Row&)>& visit) const;
  void check(int status) const;

  std::unique_ptr<std::string> bytes_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

}  // namespace ridgeline
