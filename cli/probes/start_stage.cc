#include "cli/probes/start_stage.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <fstream>
#include <memory>
#include <set>
#include <sstream>

#include "cli/probes/processes.h"
#include "common/base/kernel_file.h"

namespace ringside::cli {
namespace {

using Inodes = std::set<std::uint64_t>;

struct TcpSocket {
  std::string address;  // its own; empty for any
  unsigned port, peer_port;
  bool listens;
};

unsigned hex_number(const std::string& digits) { return std::strtoul(digits.c_str(), nullptr, 16); }

std::string address_text(int family, const void* bytes) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, bytes, text.data(), text.size());
  return text.data();
}

// The kernel prints each 32 bits as a number.
std::string address_in(const std::string& digits) {
  std::array<std::uint32_t, 4> words{};
  for (std::size_t word = 0; word < std::min(digits.size() / 8, words.size()); ++word)
    words[word] = hex_number(digits.substr(8 * word, 8));
  return words == decltype(words){} ? "" : address_text(digits.size() > 8 ? AF_INET6 : AF_INET, words.data());
}

// Calls visit(its columns) for each of those sockets in a table of /proc/net.
template <typename Visit>
void for_each_socket(const std::string& table, std::size_t inode_column, const Inodes& inodes, Visit visit) {
  std::ifstream lines(table);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    const std::vector<std::string> columns{std::istream_iterator<std::string>(words), {}};
    if (columns.size() > inode_column && inodes.contains(leading_number(columns[inode_column]).value_or(0)))
      visit(columns);
  }
}

std::vector<TcpSocket> tcp_sockets_of(pid_t pid, const Inodes& inodes) {
  std::vector<TcpSocket> sockets;
  const auto port_in = [](const std::string& end) { return hex_number(end.substr(end.find(':') + 1)); };
  for (const char* table : {"/net/tcp", "/net/tcp6"})
    for_each_socket(proc_folder(pid) + table, 9, inodes, [&](const std::vector<std::string>& columns) {
      sockets.push_back({address_in(columns[1].substr(0, columns[1].find(':'))), port_in(columns[1]),
                         port_in(columns[2]), columns[3] == "0A"});
    });
  return sockets;
}

// NCCL opens it as its bootstrap ends.
bool has_proxy_socket(pid_t pid, const Inodes& inodes) {
  bool has_it = false;
  for_each_socket(proc_folder(pid) + "/net/unix", 6, inodes, [&](const std::vector<std::string>& columns) {
    has_it |= columns.back().find("nccl-socket-") != std::string::npos;
  });
  return has_it;
}

// Each listens on a socket of its own.
std::ptrdiff_t gloo_threads_of(pid_t pid) {
  const std::string tasks = proc_folder(pid) + "/task/";
  return std::ranges::count_if(names_in(tasks), [&](const std::string& thread) {
    return kernel_text(tasks + thread + "/comm") == "gloo_tcp_loop";
  });
}

// That of a container's own network stays unnamed.
std::string with_interface(const std::string& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return address;
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> all(first, freeifaddrs);
  for (const ifaddrs* one = first; one; one = one->ifa_next) {
    const int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET &&
         address == address_text(family, &reinterpret_cast<sockaddr_in*>(one->ifa_addr)->sin_addr)) ||
        (family == AF_INET6 &&
         address == address_text(family, &reinterpret_cast<sockaddr_in6*>(one->ifa_addr)->sin6_addr)))
      return std::string(one->ifa_name) + " " + address;
  }
  return address;
}

}  // namespace

std::optional<StartProgress> start_progress_of(pid_t pid, unsigned store_port) {
  // PyTorch may have NCCL linked in.
  if (!has_loaded_any_of({"libnccl.", "librccl.", "libtorch_cuda."}, pid)) return StartProgress();
  const Inodes inodes = socket_inodes_of(pid);
  StartProgress progress{StartStage::kLoadedNccl};
  if (inodes.empty()) return progress;
  if (has_proxy_socket(pid, inodes)) return std::nullopt;
  std::vector<std::string> listening;
  for (const auto& [address, port, peer_port, listens] : tcp_sockets_of(pid, inodes)) {
    if (store_port != 0 && (listens ? port : peer_port) == store_port) {
      progress.stage = StartStage::kRendezvous;
    } else if (listens && !address.empty()) {
      listening.push_back(address);
    }
  }
  if (listening.empty() || std::ssize(listening) <= gloo_threads_of(pid)) return progress;
  return StartProgress{StartStage::kBootstrap, with_interface(listening.back())};
}

}  // namespace ringside::cli
