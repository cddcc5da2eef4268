// A program that uses libfabric and knows nothing of Ringside:  fabric-user SCENARIO PROVIDER FORMAT
// It checks every result, context and byte that comes back, and prints "CALL BYTES" for what it did.
#include <atomic>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "loopback.h"

namespace {

const std::map<std::string, std::pair<fi_cq_format, std::size_t>> kFormats{
    {"unspec", {FI_CQ_FORMAT_UNSPEC, sizeof(fi_cq_entry)}},
    {"context", {FI_CQ_FORMAT_CONTEXT, sizeof(fi_cq_entry)}},
    {"msg", {FI_CQ_FORMAT_MSG, sizeof(fi_cq_msg_entry)}},
    {"data", {FI_CQ_FORMAT_DATA, sizeof(fi_cq_data_entry)}},
    {"tagged", {FI_CQ_FORMAT_TAGGED, sizeof(fi_cq_tagged_entry)}}};

fi_ops nic_ops{.size = sizeof(fi_ops), .control = [](fid*, int, void*) { return -FI_ENOSYS; }};
fi_device_attr device{.name = std::getenv("NIC_NAME")};
fi_link_attr link{.speed = 400'000'000'000};
fid_nic nic{.fid = {.ops = &nic_ops}, .device_attr = &device, .link_attr = &link};

// Its address is the context.
struct Operation {
  int completions = 0, error = 0;
};

// Endpoint `a` sends to `b`, and reads and writes its memory.
class Pair {
 public:
  Pair(const std::string& scenario, const char* provider, const std::string& format)
      : net_(provider,
             FI_MSG | FI_TAGGED | FI_RMA | FI_MULTI_RECV | (scenario == "contexts" ? FI_NAMED_RX_CTX : 0),
             scenario == "selective" ? FI_THREAD_COMPLETION : FI_THREAD_SAFE, device.name ? &nic : nullptr),
        waits_(format == "msg"),
        entry_bytes_(kFormats.at(format).second),
        queues_{net_.open_queue(kFormats.at(format).first, waits_),
                net_.open_queue(kFormats.at(format).first, waits_)},
        a_(net_.open_endpoint(queues_[0], scenario == "selective" ? FI_SELECTIVE_COMPLETION : 0)),
        b_(net_.open_endpoint(queues_[1])),
        to_b_(net_.meet(Loopback::address_of(b_))) {
    net_.meet(Loopback::address_of(a_));
    std::iota(out_.begin(), out_.end(), 1);
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() {
    for (fid* object : {&a_->fid, &b_->fid, &queues_[0]->fid, &queues_[1]->fid}) succeed(fi_close(object));
    std::printf("refusals %ld\n", refusals_.load());
  }

  void messages() {
    for (int form = 0; form < 6; ++form) {
      exchange("fi_", form, [&](fid_ep* ep, bool receives, int way, void* context) {
        return message(ep, receives, way, context);
      });
      exchange("fi_t", form, [&](fid_ep* ep, bool receives, int way, void* context) {
        return tagged(ep, receives, way, context);
      });
    }
  }

  void rma() {
    fid_mr* region = nullptr;
    succeed(fi_mr_reg(net_.domain, in_.data(), in_.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &region,
                      nullptr));
    const bool by_address = net_.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    remote_ = {by_address ? reinterpret_cast<std::uintptr_t>(in_.data()) : 0, 0, fi_mr_key(region)};
    const std::array names{"fi_write",     "fi_writev",       "fi_writemsg",
                           "fi_writedata", "fi_inject_write", "fi_inject_writedata",
                           "fi_read",      "fi_readv",        "fi_readmsg"};
    for (int form = 0; form < 9; ++form) {
      begin_round();
      Operation operation;
      if (form >= 6) std::swap(in_, out_);
      post(names[form], bytes_, [&] { return remote_access(form, &operation); });
      wait([&] {
        return (form == 4 || form == 5 || operation.completions == 1) &&
               std::memcmp(in_.data(), out_.data(), bytes_) == 0;
      });
      if (form >= 6) std::swap(in_, out_);
      if (form == 3 || form == 5) wait([&] { return writes_told_ == (form == 3 ? 1 : 2); });
    }
    succeed(fi_close(&region->fid));
  }

  void errors() {
    Operation cancelled, peek, too_small, sent;
    post("fi_trecv", 0,
         [&] { return fi_trecv(b_, in_.data(), 50, nullptr, FI_ADDR_UNSPEC, 9, 0, &cancelled); });
    succeed(fi_cancel(&b_->fid, &cancelled));
    wait([&] { return cancelled.error == FI_ECANCELED; });
    const fi_msg_tagged look{.addr = FI_ADDR_UNSPEC, .tag = 9, .context = &peek};
    succeed(fi_trecvmsg(b_, &look, FI_PEEK | FI_COMPLETION));
    wait([&] { return peek.error == FI_ENOMSG; });
    post("fi_recv", 0, [&] { return fi_recv(b_, in_.data(), 10, nullptr, FI_ADDR_UNSPEC, &too_small); });
    post("fi_send", 40, [&] { return fi_send(a_, out_.data(), 40, nullptr, to_b_, &sent); });
    wait([&] { return too_small.error == FI_ETRUNC && sent.completions == 1; });
    post("fi_trecv", 0,
         [&] { return fi_trecv(b_, in_.data(), 60, nullptr, FI_ADDR_UNSPEC, 9, 0, nullptr); });  // never met
  }

  void selective() {
    for (const std::uint64_t flags : {std::uint64_t{0}, std::uint64_t{FI_COMPLETION}}) {
      begin_round();
      Operation sent, received;
      const fi_msg send{out_pieces_.data(), nullptr, 2, to_b_, &sent};
      post("fi_recv", bytes_,
           [&] { return fi_recv(b_, in_.data(), in_.size(), nullptr, FI_ADDR_UNSPEC, &received); });
      post("fi_sendmsg", bytes_, [&] { return fi_sendmsg(a_, &send, flags); });
      wait([&] { return received.completions == 1 && sent.completions == (flags != 0); });
    }
  }

  void many() {
    Operation buffer, sent;
    std::vector<char> room(1 << 20);
    const iovec whole{room.data(), room.size()};
    const fi_msg receive{&whole, nullptr, 1, FI_ADDR_UNSPEC, &buffer};
    succeed(fi_recvmsg(b_, &receive, FI_MULTI_RECV | FI_COMPLETION));
    for (const std::size_t bytes : {10, 20, 30}) {
      post("fi_send", bytes, [&] { return fi_send(a_, out_.data(), bytes, nullptr, to_b_, &sent); });
      std::printf("fi_recvmsg %zu\n", bytes);
    }
    wait([&] { return buffer.completions == 3 && sent.completions == 3; });
    std::printf("fi_recvmsg 0\n");  // what is left of it at the end
  }

  // All share one context, and another thread reads the completions.
  void threads() {
    constexpr int kMessages = 2000;
    Operation shared;
    std::thread reader([&] { wait([&] { return shared.completions == 2 * kMessages; }); });
    for (int sent = 0; sent < kMessages; ++sent) {
      const std::size_t bytes = 1 + sent % 50;
      post(
          "fi_recv", bytes,
          [&] { return fi_recv(b_, in_.data(), in_.size(), nullptr, FI_ADDR_UNSPEC, &shared); }, false);
      post(
          "fi_send", bytes, [&] { return fi_send(a_, out_.data(), bytes, nullptr, to_b_, &shared); }, false);
    }
    reader.join();
  }

  // An alias, a scalable endpoint's context and a shared receive context.
  void contexts() {
    fid_ep *alias = nullptr, *scalable = nullptr, *transmitter = nullptr, *receiver = nullptr;
    succeed(fi_ep_alias(a_, &alias, FI_TRANSMIT | FI_COMPLETION));
    succeed(fi_scalable_ep(net_.domain, net_.info, &scalable, nullptr));
    succeed(fi_scalable_ep_bind(scalable, &net_.addresses->fid, 0));
    succeed(fi_tx_context(scalable, 0, nullptr, &transmitter, nullptr));
    succeed(fi_ep_bind(transmitter, &queues_[0]->fid, FI_TRANSMIT));
    succeed(fi_enable(transmitter));
    succeed(fi_srx_context(net_.domain, net_.info->rx_attr, &receiver, nullptr));
    net_.info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
    fid_ep* sharer = net_.open_endpoint(queues_[1], 0, receiver);
    const fi_addr_t to_sharer = net_.meet(Loopback::address_of(sharer));
    for (fid_ep* sender : {alias, transmitter}) {
      begin_round();
      Operation sent, received;
      post("fi_recv", bytes_,
           [&] { return fi_recv(receiver, in_.data(), in_.size(), nullptr, FI_ADDR_UNSPEC, &received); });
      post("fi_send", bytes_,
           [&] { return fi_send(sender, out_.data(), bytes_, nullptr, to_sharer, &sent); });
      wait([&] { return received.completions == 1 && sent.completions == 1; });
    }
    for (fid_ep* endpoint : {alias, transmitter, scalable, sharer, receiver})
      succeed(fi_close(&endpoint->fid));
  }

 private:
  // Each round has a size of its own.
  void begin_round() {
    ++bytes_;
    in_ = {};
    out_pieces_ = {{{out_.data(), 3}, {&out_[3], bytes_ - 3}}};
    in_pieces_ = {{{in_.data(), 5}, {&in_[5], in_.size() - 5}}};
  }

  ssize_t message(fid_ep* ep, bool receives, int form, void* context) {
    const fi_msg whole{(receives ? in_pieces_ : out_pieces_).data(), nullptr, 2,
                       receives ? FI_ADDR_UNSPEC : to_b_, context};
    switch (receives ? form % 3 + 6 : form) {
      case 0: return fi_send(ep, out_.data(), bytes_, nullptr, to_b_, context);
      case 1: return fi_sendv(ep, out_pieces_.data(), nullptr, 2, to_b_, context);
      case 2: return fi_sendmsg(ep, &whole, FI_COMPLETION);
      case 3: return fi_senddata(ep, out_.data(), bytes_, nullptr, 7, to_b_, context);
      case 4: return fi_inject(ep, out_.data(), bytes_, to_b_);
      case 5: return fi_injectdata(ep, out_.data(), bytes_, 7, to_b_);
      case 6: return fi_recv(ep, in_.data(), in_.size(), nullptr, FI_ADDR_UNSPEC, context);
      case 7: return fi_recvv(ep, in_pieces_.data(), nullptr, 2, FI_ADDR_UNSPEC, context);
      default: return fi_recvmsg(ep, &whole, FI_COMPLETION);
    }
  }

  ssize_t tagged(fid_ep* ep, bool receives, int form, void* context) {
    const fi_msg_tagged whole{(receives ? in_pieces_ : out_pieces_).data(),
                              nullptr,
                              2,
                              receives ? FI_ADDR_UNSPEC : to_b_,
                              1,
                              0,
                              context};
    switch (receives ? form % 3 + 6 : form) {
      case 0: return fi_tsend(ep, out_.data(), bytes_, nullptr, to_b_, 1, context);
      case 1: return fi_tsendv(ep, out_pieces_.data(), nullptr, 2, to_b_, 1, context);
      case 2: return fi_tsendmsg(ep, &whole, FI_COMPLETION);
      case 3: return fi_tsenddata(ep, out_.data(), bytes_, nullptr, 7, to_b_, 1, context);
      case 4: return fi_tinject(ep, out_.data(), bytes_, to_b_, 1);
      case 5: return fi_tinjectdata(ep, out_.data(), bytes_, 7, to_b_, 1);
      case 6: return fi_trecv(ep, in_.data(), in_.size(), nullptr, FI_ADDR_UNSPEC, 1, 0, context);
      case 7: return fi_trecvv(ep, in_pieces_.data(), nullptr, 2, FI_ADDR_UNSPEC, 1, 0, context);
      default: return fi_trecvmsg(ep, &whole, FI_COMPLETION);
    }
  }

  ssize_t remote_access(int form, void* context) {
    remote_.len = bytes_;
    const fi_msg_rma whole{out_pieces_.data(), nullptr, 2, to_b_, &remote_, 1, context};
    const auto [at, length, key] = remote_;
    switch (form) {
      case 0: return fi_write(a_, out_.data(), bytes_, nullptr, to_b_, at, key, context);
      case 1: return fi_writev(a_, out_pieces_.data(), nullptr, 2, to_b_, at, key, context);
      case 2: return fi_writemsg(a_, &whole, FI_COMPLETION);
      case 3: return fi_writedata(a_, out_.data(), bytes_, nullptr, 7, to_b_, at, key, context);
      case 4: return fi_inject_write(a_, out_.data(), bytes_, to_b_, at, key);
      case 5: return fi_inject_writedata(a_, out_.data(), bytes_, 7, to_b_, at, key);
      case 6: return fi_read(a_, out_.data(), bytes_, nullptr, to_b_, at, key, context);
      case 7: return fi_readv(a_, out_pieces_.data(), nullptr, 2, to_b_, at, key, context);
      default: return fi_readmsg(a_, &whole, FI_COMPLETION);
    }
  }

  template <typename Call>
  void exchange(const std::string& family, int form, Call call) {
    begin_round();
    Operation sent, received;
    post(family + std::array{"recv", "recvv", "recvmsg"}[form % 3], bytes_,
         [&] { return call(b_, true, form, &received); });
    post(family + std::array{"send", "sendv", "sendmsg", "senddata", "inject", "injectdata"}[form], bytes_,
         [&] { return call(a_, false, form, &sent); });
    wait([&] { return received.completions == 1 && sent.completions == (form < 4); });
    require(std::memcmp(in_.data(), out_.data(), bytes_) == 0);
  }

  template <typename Call>
  void post(const std::string& name, std::size_t bytes, Call call, bool makes_progress = true) {
    ssize_t result = 0;
    for (; (result = call()) == -FI_EAGAIN; ++refusals_)
      makes_progress ? read_queues() : std::this_thread::yield();
    succeed(result);
    std::printf("%s %zu\n", name.c_str(), bytes);
  }

  template <typename Condition>
  void wait(Condition condition, int line = __builtin_LINE()) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    for (; !condition(); read_queues()) require(std::chrono::steady_clock::now() < deadline, line);
  }

  ssize_t read(fid_cq* queue, void* entries, std::size_t count, fi_addr_t* sources) const {
    if (waits_)
      return sources ? fi_cq_sreadfrom(queue, entries, count, sources, nullptr, 1)
                     : fi_cq_sread(queue, entries, count, nullptr, 1);
    return sources ? fi_cq_readfrom(queue, entries, count, sources) : fi_cq_read(queue, entries, count);
  }

  void read_queues() {
    constexpr std::size_t kBatch = 4;
    for (fid_cq* queue : queues_) {
      std::array<fi_cq_tagged_entry, kBatch> entries{};
      std::array<fi_addr_t, kBatch> sources{};
      const ssize_t count = read(queue, entries.data(), kBatch, ++reads_ % 3 == 0 ? sources.data() : nullptr);
      if (count == -FI_EAVAIL) {
        fi_cq_err_entry failure{};
        require(fi_cq_readerr(queue, &failure, 0) == 1);
        static_cast<Operation*>(failure.op_context)->error = std::abs(failure.err);
      }
      for (ssize_t index = 0; index < count; ++index) {
        Operation* operation = nullptr;
        std::memcpy(&operation, reinterpret_cast<char*>(entries.data()) + index * entry_bytes_,
                    sizeof(void*));
        ++(operation ? operation->completions : writes_told_);
      }
    }
  }

  Loopback net_;
  bool waits_;  // reads its queues with the calls that can block
  std::size_t entry_bytes_;
  std::array<fid_cq*, 2> queues_;
  fid_ep *a_, *b_;
  fi_addr_t to_b_;
  std::array<char, 100> out_{}, in_{};
  std::array<iovec, 2> out_pieces_{}, in_pieces_{};
  fi_rma_iov remote_{};
  std::size_t bytes_ = 10;
  int reads_ = 0, writes_told_ = 0;
  std::atomic<long> refusals_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  require(argc == 4);
  const std::map<std::string, void (Pair::*)()> scenarios{
      {"messages", &Pair::messages},   {"rma", &Pair::rma},   {"errors", &Pair::errors},
      {"selective", &Pair::selective}, {"many", &Pair::many}, {"threads", &Pair::threads},
      {"contexts", &Pair::contexts}};
  Pair pair(argv[1], argv[2], argv[3]);
  (pair.*scenarios.at(argv[1]))();
}
