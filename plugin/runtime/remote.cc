#include "plugin/runtime/remote.h"

#include <thread>

#include "common/base/text.h"
#include "plugin/base/thread.h"
#include "plugin/map/handover.h"

namespace ringside {
namespace {

using namespace std::chrono_literals;

constexpr auto kFirstRetry = 100ms, kLongestRetry = 5000ms;

std::string folder_of(const control::Request& request) {
  return request.folder[0] == '\0' ? "" : text_of(request.folder) + "/";
}

void trace_on_request(Runtime& runtime, const control::Request& request, control::Reply& reply,
                      const std::function<void()>& send) {
  if (request.duration <= 0 || request.duration > kForever / 2) throw_error(EINVAL, "bad duration");
  const Collector::OutputPtr output =
      runtime.start_trace({folder_of(request), request.duration, with_ancestors(request.events),
                           request.max_bytes, /*is_remote=*/true});
  copy_text(reply.text, output->path());
  send();
  const Nanos latest_end = monotonic_now() + request.duration + kDefaultStopTimeout;
  // Making its JSON can take longer than the caller's patience.
  const auto tell_of_progress = [&send, next = monotonic_now() + request.duration]() mutable {
    if (monotonic_now() < next) return;
    next = monotonic_now() + kSecond;
    send();
  };
  int error = output->wait_until_whole(tell_of_progress);
  // Until its end, a trace that writes nothing may just be of an idle job.
  while (error == ETIMEDOUT && !output->status().over && monotonic_now() < latest_end)
    error = output->wait_until_whole(tell_of_progress);
  if (error != 0) throw_error(error, "cannot write " + output->path());
  copy_text(reply.text, output->path());
}

void set_on_request(Runtime& runtime, const control::Request& request, control::Reply& reply) {
  const Recording now =
      runtime.change_recording(request.sets_weight ? std::optional(request.sample_weight) : std::nullopt,
                               request.recording == control::Switch::kKeep
                                   ? std::nullopt
                                   : std::optional(request.recording == control::Switch::kPause));
  reply.sample_weight = now.sample_weight;
  reply.paused = now.paused;
}

void keep_asking_agent(Runtime& runtime, const std::string& socket,
                       const ringside_process& process) noexcept {
  bool has_warned = false;
  for (auto pause = kFirstRetry;; pause = std::min(2 * pause, kLongestRetry)) {
    try {
      if (StoredMap map = ask_agent_for_map(socket, process); map.memory) {
        runtime.add_map(std::move(map));
        return;
      }
    } catch (const std::system_error&) {
      return;  // no memory for the map, or the collector has stopped
    } catch (const std::runtime_error& error) {
      if (!std::exchange(has_warned, true)) warn(std::string("the agent gives no BPF map: ") + error.what());
    } catch (const std::exception&) {
      return;
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

control::Server::Handler control_handler(Runtime& runtime) {
  return
      [&runtime](const control::Request& request, control::Reply& reply, const std::function<void()>& send) {
        switch (request.verb) {
          case control::Verb::kTrace: return trace_on_request(runtime, request, reply, send);
          case control::Verb::kDump: return copy_text(reply.text, runtime.dump(folder_of(request)));
          case control::Verb::kSet: return set_on_request(runtime, request, reply);
          case control::Verb::kPeerHangs:
          case control::Verb::kPeerIsIdle: return runtime.hear_from_peer(request);
        }
        throw std::runtime_error("it does not know this command");
      };
}

void start_asking_agent(Runtime& runtime, const std::string& socket, const ringside_process& process) {
  start_background_thread("ringside-agent",
                          [&runtime, socket, process] { keep_asking_agent(runtime, socket, process); });
}

}  // namespace ringside
