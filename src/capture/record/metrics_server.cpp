#include "capture/record/metrics_server.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <chrono>
#include <system_error>

#include "base/text.h"
#include "ridgeline/error.h"

namespace ridgeline {
namespace {

constexpr size_t kMaxRequest = 8192;

sockaddr_in parse_address(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::string host = colon == std::string::npos ? "" : text.substr(0, colon);
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  const char* end = text.data() + text.size();
  uint16_t port = 0;
  const auto read = std::from_chars(text.data() + (colon + 1), end, port);
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  if (read.ec != std::errc{} || read.ptr != end ||
      inet_pton(AF_INET, host.c_str(), &address.sin_addr) != 1) {
    throw Error(fmt::format(
        "'{}' is no address. Give a port, such as 9400, or an IPv4 address and a port.", text));
  }
  return address;
}

/// A client that is slow or says too much is cut off, so that it cannot keep others out.
std::string read_request(int client) {
  constexpr timeval kPatience{1, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(client, SOL_SOCKET, option, &kPatience, sizeof(kPatience));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  std::string request;
  std::array<char, 1024> buffer{};
  while (!contains(request, "\r\n\r\n") && request.size() < kMaxRequest &&
         std::chrono::steady_clock::now() < deadline) {
    const ssize_t got = recv(client, buffer.data(), buffer.size(), 0);
    if (got <= 0) break;
    request.append(buffer.data(), static_cast<size_t>(got));
  }
  return request;
}

}  // namespace

MetricsServer::MetricsServer(const std::string& address) {
  const sockaddr_in place = parse_address(address);
  socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  if (bind(socket_, reinterpret_cast<const sockaddr*>(&place), sizeof(place)) == 0 &&
      listen(socket_, 16) == 0)
    return;
  const std::string reason = std::generic_category().message(errno);
  close(socket_);
  throw Error(fmt::format("cannot listen on {}: {}. Choose another port.", address, reason));
}

MetricsServer::~MetricsServer() { close(socket_); }

std::string MetricsServer::url() const {
  sockaddr_in place{};
  socklen_t size = sizeof(place);
  getsockname(socket_, reinterpret_cast<sockaddr*>(&place), &size);
  std::array<char, INET_ADDRSTRLEN> host{};
  return fmt::format("http://{}:{}/metrics",
                     inet_ntop(AF_INET, &place.sin_addr, host.data(), host.size()),
                     ntohs(place.sin_port));
}

void MetricsServer::answer_one(const std::function<std::string()>& metrics) const {
  const int client = accept(socket_, nullptr, nullptr);
  if (client < 0) return;
  const std::string request = read_request(client);
  const bool is_known =
      request.starts_with("GET /metrics ") || request.starts_with("GET /metrics?");
  const std::string body = is_known ? metrics() : "Ask for /metrics.\n";
  const std::string reply = fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: "
      "close\r\n\r\n{}",
      is_known ? "200 OK" : "404 Not Found", body.size(), body);
  send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
  close(client);
}

}  // namespace ridgeline
