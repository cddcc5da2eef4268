// `ringside trace`, `dump` and `set`: one request to many processes at once.
#include <poll.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "cli/host/targets.h"
#include "cli/output.h"
#include "cli/phrases.h"
#include "common/base/local_socket.h"
#include "common/base/process.h"
#include "common/base/settings.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

struct Call {
  Target target;
  LocalSocket socket;  // closed once there is a result
  Nanos deadline = 0;
  std::optional<control::Reply> reply;
  std::string error;

  void end(std::string why) {
    error = std::move(why);
    socket = {};
  }
};

// Hosts that get the command late still end together.
void wait_for_start(Nanos at, control::Request& request) {
  const Nanos late = unix_now() - at;
  if (late <= 0) {
    using namespace std::chrono;
    return std::this_thread::sleep_until(system_clock::time_point(nanoseconds(at)));
  }
  if (request.verb == control::Verb::kTrace && (request.duration -= late) <= 0)
    throw std::runtime_error("by this host's clock, the trace should have ended " +
                             duration_text(-request.duration) + " ago");
  complain("--at was " + duration_text(late) + " ago by this host's clock, so it starts late");
}

std::vector<Call> place_calls(const TriggerOptions& options, const control::Request& request) {
  std::vector<Call> calls;
  for (const Target& target : find_targets(options)) {
    LocalSocket socket = LocalSocket::connect_to(target.socket);
    if (!socket.valid() && (errno == ECONNREFUSED || errno == ENOENT)) continue;  // it has died
    const int error = socket.valid() && socket.send(request) ? 0 : errno;
    Call& call = calls.emplace_back(Call{target, std::move(socket), monotonic_now() + options.timeout});
    if (error != 0)
      call.end(error == EAGAIN ? "it does not answer" : "cannot reach it: " + error_text(error));
  }
  return calls;
}

void take_reply(Call& call, const control::Request& request, Nanos timeout) {
  const auto reply = call.socket.receive<control::Reply>();
  if (!reply)
    return call.end(call.reply ? "it ended before its trace was whole: see `ringside recover`" : "it ended");
  const bool is_first = !std::exchange(call.reply, reply);
  if (reply->is_final) return call.end(reply->failed ? text_of(reply->text) : "");
  if (is_first) call.deadline = monotonic_now() + request.duration + kDefaultStopTimeout + timeout;
}

void await_replies(std::vector<Call>& calls, const control::Request& request, Nanos timeout) {
  while (true) {
    std::vector<pollfd> sockets;
    Nanos wait = kSecond;
    for (Call& call : calls) {
      if (call.socket.valid() && call.socket.wait(0)) take_reply(call, request, timeout);
      const Nanos left = call.deadline - monotonic_now();
      if (call.socket.valid() && timeout > 0 && left <= 0)
        call.end(words(call.reply ? "it did not finish" : "it did not answer", " within ",
                       duration_text(timeout)));
      if (!call.socket.valid()) continue;
      sockets.push_back({call.socket.fd(), POLLIN});
      if (timeout > 0) wait = std::min(wait, left);
    }
    if (sockets.empty()) return;
    poll(sockets.data(), sockets.size(), static_cast<int>(wait / kMillisecond) + 1);
  }
}

void print_result(const Call& call, control::Verb verb, bool as_json) {
  const auto& [socket, pid, rank] = call.target;
  Json json = {{"host", host_name()},
               {"rank", rank >= 0 ? Json(rank) : Json()},
               {"pid", pid},
               {"job", call.reply ? Json(text_of(call.reply->process.job)) : Json()},
               {"ok", call.error.empty()}};
  const std::string who = words(host_name(), rank >= 0 ? words(" rank ", rank) : "", " pid ", pid, ": ");
  std::string result;
  if (!call.error.empty() || !call.reply) {
    json["error"] = call.error;
    complain(who + call.error);
  } else if (verb == control::Verb::kSet) {
    json["sample_weight"] = call.reply->sample_weight;
    json["paused"] = call.reply->paused != 0;
    result =
        words("sample weight ", call.reply->sample_weight, call.reply->paused ? ", paused" : ", recording");
  } else {
    json["path"] = result = text_of(call.reply->text);
  }
  if (as_json)
    print_json(json);
  else if (!result.empty())
    print_line(who + result);
}

// Complains of each pid or job that was asked for and not found.
bool found_all(const std::vector<Call>& calls, const TriggerOptions& options) {
  std::vector<std::string> missing;
  for (const int pid : options.pids)
    if (std::ranges::count(calls, pid, [](const Call& call) { return call.target.pid; }) == 0)
      missing.push_back(words(" with pid ", pid));
  if (missing.empty() && calls.empty()) missing.emplace_back(options.jobs.empty() ? "" : " of that job");
  for (const std::string& which : missing)
    complain(words(host_name(), ": no running process", which,
                   " has a control socket that this user can see. It gets one with its first communicator, "
                   "in RINGSIDE_RUN_DIR."));
  return missing.empty();
}

}  // namespace

int trigger(const TriggerOptions& options) {
  control::Request request = options.request;
  const std::string folder = options.folder.empty() ? "" : resolve_path(options.folder);
  if (folder.size() >= sizeof request.folder) throw_error(ENAMETOOLONG, "--output");
  copy_text(request.folder, folder);
  if (options.at != 0) wait_for_start(options.at, request);

  std::vector<Call> calls = place_calls(options, request);
  await_replies(calls, request, options.timeout);
  for (const Call& call : calls) print_result(call, request.verb, options.json);
  const bool all_done = std::ranges::all_of(calls, [](const Call& call) { return call.error.empty(); });
  return found_all(calls, options) && all_done ? kDone : kFailed;
}

}  // namespace ringside::cli
