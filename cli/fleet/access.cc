#include "cli/fleet/access.h"

#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLongestToken = 1024;
constexpr int kMostWaiting = 4, kPartsOfTime = 5;
constexpr Nanos kLeastCharge = 10 * kMillisecond, kCredit = 20 * kSecond;

}  // namespace

std::string read_token(const std::string& path) {
  const Descriptor file = Descriptor::open(path, O_RDONLY);
  std::string text(2 * kLongestToken, '\0');
  const ssize_t bytes = file.valid() ? read(file.get(), text.data(), text.size()) : -1;
  if (bytes < 0) throw_error(errno, "cannot read the token in " + path);
  text.resize(bytes);
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const std::string_view token =
      trimmed(std::string_view(text).substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  if (token.empty() || token.size() > kLongestToken ||
      !std::ranges::all_of(token, [](char letter) { return letter >= ' ' && letter <= '~'; }))
    throw std::runtime_error(path +
                             " must hold the token alone: one line of ASCII, of up to 1024 characters");
  return std::string(token);
}

bool is_token(std::string_view given, const std::string& token) {
  if (token.empty() || given.size() != token.size()) return false;
  volatile unsigned differences = 0;  // it takes as long wherever they are
  for (std::size_t at = 0; at < token.size(); ++at) differences = differences | (given[at] ^ token[at]);
  return differences == 0;
}

bool Turns::take(uid_t asker, const std::function<void()>& work) {
  {
    const std::lock_guard lock(accounts_);
    std::erase_if(paid_until_, [now = monotonic_now()](const auto& entry) { return entry.second < now; });
    if (waiting_ >= kMostWaiting || paid_until_[asker] > monotonic_now() + kCredit) return false;
    ++waiting_;
  }
  const std::lock_guard turn(turn_);
  const auto charge = [this, asker, began = monotonic_now()] {
    const std::lock_guard lock(accounts_);
    --waiting_;
    Nanos& paid_until = paid_until_[asker];
    paid_until = std::max(paid_until, began) + kPartsOfTime * std::max(monotonic_now() - began, kLeastCharge);
  };
  try {
    work();
  } catch (const std::exception&) {
    charge();
    throw;
  }
  charge();
  return true;
}

}  // namespace ringside::cli
