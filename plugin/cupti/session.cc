#include "plugin/cupti/session.h"

#include <unistd.h>

#include <atomic>
#include <utility>

#include "plugin/base/log.h"
#include "plugin/base/thread.h"

namespace ringside::cupti {
namespace {

constexpr auto kCollectEvery = std::chrono::milliseconds(50);
constexpr auto kExitPatience = std::chrono::seconds(2);
constexpr std::size_t kMaxKernelsWaiting = 32768;

// One for each process, so that a forked child finds no lock of its parent's.
struct Latest {
  pid_t process = getpid();
  std::mutex mutex;
  std::weak_ptr<Session> session;
};
std::atomic<Latest*> latest;

std::shared_ptr<Session> latest_session() {
  Latest* own = latest;
  if (!own || own->process != getpid()) return nullptr;
  const std::lock_guard lock(own->mutex);
  return own->session.lock();
}

}  // namespace

std::shared_ptr<Session> Session::start(bool all_kernels) {
  auto session = std::make_shared<Session>();
  if (!latest || latest.load()->process != getpid()) latest = new Latest;
  {
    const std::lock_guard lock(latest.load()->mutex);
    latest.load()->session = session;
  }
  try {
    start_background_thread("ringside-cupti", [session, all_kernels] { session->run(all_kernels); });
  } catch (const std::system_error& error) {
    session->end(error.what());
  }
  return session;
}

void Session::wait_until_settled(Nanos timeout) {
  const std::shared_ptr<Session> session = latest_session();
  if (!session) return;
  std::unique_lock lock(session->mutex_);
  session->changed_.wait_for(lock, std::chrono::nanoseconds(timeout),
                             [&] { return session->recording_ || session->news_.ended; });
}

void Session::stop_at_exit() {
  const std::shared_ptr<Session> session = latest_session();
  if (!session) return;
  session->stop();
  std::unique_lock lock(session->mutex_);
  session->changed_.wait_for(lock, kExitPatience, [&] { return session->news_.ended; });
}

void Session::run(bool all_kernels) noexcept try {
  record(all_kernels);
  end("");
} catch (const std::exception& error) {
  end(error.what());
}

void Session::record(bool all_kernels) {
  Subscription subscription(all_kernels);
  // Only now, so that it runs before CUPTI's own exit handlers.
  [[maybe_unused]] static const int registered = std::atexit(stop_at_exit);
  std::unique_lock lock(mutex_);
  recording_ = true;
  changed_.notify_all();
  for (bool last = false; !last;) {
    last = changed_.wait_for(lock, kCollectEvery, [this] { return stopping_; });
    lock.unlock();
    Subscription::Harvest more = subscription.collect(last);
    lock.lock();
    Subscription::Harvest& waiting = news_.harvest;
    waiting.dropped += more.dropped;
    for (KernelRun& kernel : more.kernels)
      waiting.kernels.size() < kMaxKernelsWaiting ? waiting.kernels.push_back(std::move(kernel))
                                                  : void(++waiting.dropped);
  }
}

void Session::end(const std::string& problem) {
  const std::string sentence =
      problem.empty() ? "" : "CUPTI cannot be used: " + problem + ". The trace goes on without it.";
  static std::atomic<bool> has_warned;
  if (!problem.empty() && !has_warned.exchange(true)) warn(sentence);
  const std::lock_guard lock(mutex_);
  news_.problem = sentence;
  news_.ended = true;
  changed_.notify_all();
}

Session::News Session::take() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(news_.harvest, {}), news_.ended, news_.problem};
}

void Session::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

}  // namespace ringside::cupti
