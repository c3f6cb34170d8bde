#pragma once

#include <functional>
#include <string>

namespace ridgeline {

/// Answers GET /metrics, one client at a time, which is all that Prometheus needs.
class MetricsServer {
 public:
  /// `address` is PORT, for loopback, or HOST:PORT. Throws `Error`.
  explicit MetricsServer(const std::string& address);
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  std::string url() const;
  /// It is readable when a client waits.
  int descriptor() const { return socket_; }
  void answer_one(const std::function<std::string()>& metrics) const;

 private:
  int socket_ = -1;
};

}  // namespace ridgeline
