// `ringside trace`, `dump` and `set`: one request to many processes at once.
#include <poll.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "analysis/text/phrases.h"
#include "cli/host/targets.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"
#include "common/base/local_socket.h"
#include "common/base/process.h"
#include "common/base/settings.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

struct Call {
  int pid, rank;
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
  for (const Target& target : find_targets(options.pids, options.jobs)) {
    Call call{target.pid, target.rank, {}, monotonic_now() + options.timeout};
    try {
      call.socket = target.connect();
      if (!call.socket.valid()) continue;  // it has died
      if (!call.socket.send(request)) call.end("cannot reach it: " + error_text(errno));
    } catch (const std::runtime_error& error) {
      call.end(error.what());
    }
    calls.push_back(std::move(call));
  }
  return calls;
}

void take_reply(Call& call, const control::Request& request, Nanos timeout) {
  const auto reply = call.socket.receive<control::Reply>();
  if (!reply) {
    call.end(call.reply ? "it ended before its trace was whole: see `ringside recover`" : "it ended");
    return;
  }
  const bool is_first = !std::exchange(call.reply, reply);
  if (reply->is_final) {
    call.end(reply->failed ? text_of(reply->text) : "");
  } else {
    const Nanos to_its_end = is_first ? request.duration + kDefaultStopTimeout : 0;
    call.deadline = std::max(call.deadline, monotonic_now() + to_its_end + timeout);
  }
}

void await_replies(std::vector<Call>& calls, const control::Request& request, Nanos timeout) {
  while (true) {
    std::vector<pollfd> sockets;
    Nanos wait = kSecond;
    for (Call& call : calls) {
      if (call.socket.valid() && call.socket.wait(0)) take_reply(call, request, timeout);
      const Nanos left = call.deadline - monotonic_now();
      if (call.socket.valid() && timeout > 0 && left <= 0)
        call.end(
            fmt::format("it did not {} within {}", call.reply ? "finish" : "answer", duration_text(timeout)));
      if (!call.socket.valid()) continue;
      sockets.push_back({call.socket.fd(), POLLIN});
      if (timeout > 0) wait = std::min(wait, left);
    }
    if (sockets.empty()) return;
    poll(sockets.data(), sockets.size(), static_cast<int>(wait / kMillisecond) + 1);
  }
}

void print_result(const Call& call, control::Verb verb, bool as_json) {
  const int pid = call.pid, rank = call.rank;
  Json json = {{"host", host_name()},
               {"rank", rank >= 0 ? Json(rank) : Json()},
               {"pid", pid},
               {"job", call.reply ? Json(text_of(call.reply->process.job)) : Json()},
               {"ok", call.error.empty()}};
  const std::string who =
      fmt::format("{}{} pid {}: ", host_name(), rank >= 0 ? fmt::format(" rank {}", rank) : "", pid);
  std::string result;
  if (!call.error.empty() || !call.reply) {
    json["error"] = call.error;
    complain(who + call.error);
  } else if (verb == control::Verb::kSet) {
    json["sample_weight"] = call.reply->sample_weight;
    json["paused"] = call.reply->paused != 0;
    result = fmt::format("sample weight {}, {}", call.reply->sample_weight,
                         call.reply->paused ? "paused" : "recording");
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
    if (std::ranges::count(calls, pid, &Call::pid) == 0) missing.push_back(fmt::format(" with pid {}", pid));
  if (missing.empty() && calls.empty()) missing.emplace_back(options.jobs.empty() ? "" : " of that job");
  for (const std::string& which : missing)
    complain(fmt::format(
        "{}: no running process{} has a control socket that this user can see. It gets one with its "
        "first communicator, in RINGSIDE_RUN_DIR.",
        host_name(), which));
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
