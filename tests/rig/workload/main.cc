// One rank of the workload. `run` starts one process for each and sets RANK, WORLD_SIZE and
// RENDEZVOUS_DIR.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "operation.h"
#include "options.h"

namespace {

using Clock = std::chrono::steady_clock;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  if (!value) throw std::runtime_error(std::string(name) + " is not set");
  return value;
}

void sleepMicroseconds(long count) { std::this_thread::sleep_for(std::chrono::microseconds(count)); }

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / values.size();
}

void keepGpuBusy(void* stream, long microseconds) {
  const auto work = [](void* count) { sleepMicroseconds(reinterpret_cast<long>(count)); };
  if (microseconds > 0) cudaLaunchHostFunc(stream, work, reinterpret_cast<void*>(microseconds));
}

class Rank {
 public:
  Rank(int argc, char** argv) : options_(parseOptions(argc, argv, size_)), random_(options_.seed) {
    prepareSlowLink(options_.slowLink, rank_, rendezvous_);
  }

  void run() {
    for (long iteration = 0;; iteration++) {
      bool last = iteration == options_.totalIterations();
      bool first = !last && iteration % options_.iterations == 0;
      if (first) {
        closeCommunicators(nccl::commDestroy);
        openCommunicators();
        warnUnlessPluginLoaded();
      }
      callPlugin(iteration);
      if (options_.abort && iteration == options_.hangAt) {
        abortInFlight();
        break;
      }
      if (last) break;
      const bool measuring = options_.measureFault && iteration < options_.faultFrom;
      faulty_ = measuring ? iteration / 3 % 2
                          : iteration >= options_.faultFrom &&
                                std::bernoulli_distribution(options_.faultShare)(random_);
      setLinkSlow(faulty_);
      while (rank_ == options_.hangRank && iteration == options_.hangAt) pause();
      double microseconds = iterate(iteration);
      // The first iteration also makes the connections.
      if (!first || options_.iterations == 1)
        (measuring ? timesByFault_[faulty_] : timesPerOp_).push_back(microseconds / operations_.size());
    }
    if (options_.mismatchRank >= 0) abortAfterMismatch();
    if (options_.destroy)
      closeCommunicators(nccl::commDestroy);
    else
      barrier("exit");  // a rank that left early could cut off data still on its way
    report();
  }

 private:
  // The first communicator has no name. The second is split from it: into even and odd ranks
  // if there are four or more, and in reverse order, so its rank numbers differ.
  void openCommunicators() {
    for (long index = 0; index < options_.comms; index++) {
      std::string name = "comm" + std::to_string(index);
      nccl::Config config{.commName = index ? name.c_str() : nullptr};
      Communicator comm;
      if (index == 1)
        nccl::commSplit(comms_[0].handle, size_ >= 4 ? rank_ % 2 : 0, size_ - rank_, &comm.handle, &config);
      else
        nccl::commInit(&comm.handle, size_, shareUniqueId(), rank_, &config);
      nccl::commRank(comm.handle, &comm.rank);
      nccl::commCount(comm.handle, &comm.size);
      cudaStreamCreateWithFlags(&comm.stream, 1);
      comms_.push_back(comm);
      for (long copy = 0; copy < options_.inFlight; copy++)
        std::ranges::move(makeOperations(options_.op, options_.bytes, comm), back_inserter(operations_));
    }
  }

  void closeCommunicators(const nccl::Call<nccl::Comm>& close) {
    for (; !comms_.empty(); comms_.pop_back()) {
      close(comms_.back().handle);
      cudaStreamSynchronize(comms_.back().stream);
      cudaStreamDestroy(comms_.back().stream);
    }
    operations_.clear();
  }

  // Returns the microseconds from the first call until the last operation has finished.
  double iterate(long iteration) {
    sleepMicroseconds(options_.gapMicroseconds);
    long seed = iteration * operations_.size();
    if (options_.check)
      for (Operation& operation : operations_) operation.prepare(seed++);
    Clock::time_point start = Clock::now();
    enqueueAll();
    for (const Communicator& comm : comms_) cudaStreamSynchronize(comm.stream);
    std::chrono::duration<double, std::micro> elapsed = Clock::now() - start;
    if (options_.check)
      for (const Operation& operation : operations_) operation.check();
    return elapsed.count();
  }

  void enqueueAll() {
    for (Operation& operation : operations_) {
      const long delay = faulty_ && rank_ == options_.slowRank ? options_.slowMicroseconds : 0;
      sleepMicroseconds(options_.slowGpu ? 0 : delay);
      keepGpuBusy(operation.stream(), options_.computeMicroseconds + (options_.slowGpu ? delay : 0));
      operation.enqueue();
    }
  }

  // The rank that stays out aborts last, so that the others see a silent peer, not a dead one.
  void abortInFlight() {
    if (rank_ != options_.hangRank) {
      enqueueAll();
      sleepMicroseconds(100'000);
      bool busy = std::ranges::any_of(comms_, cudaStreamQuery, &Communicator::stream);
      std::printf("rank %d: aborting %s work in flight\n", rank_, busy ? "with" : "without");
      closeCommunicators(nccl::commAbort);
    }
    barrier("abort");
    closeCommunicators(nccl::commAbort);
  }

  // NCCL may hang, fail, or finish with a wrong result.
  void abortAfterMismatch() {
    const std::string fault = rank_ == options_.mismatchRank ? options_.mismatch : "";
    const Communicator& comm = comms_.front();
    constexpr size_t count = 4096;
    std::vector<float> input(count), output(count * size_);
    if (fault == "function")
      nccl::allGather(input.data(), output.data(), count, nccl::float32, comm.handle, comm.stream);
    else
      nccl::allReduce(input.data(), output.data(), fault == "size" ? count / 2 : count,
                      fault == "type" ? nccl::int32 : nccl::float32, nccl::sum, comm.handle, comm.stream);
    barrier("mismatch");
    sleepMicroseconds(100'000);
    closeCommunicators(nccl::commAbort);
  }

  // NCCL carries on in silence without a plugin that it cannot load.
  void warnUnlessPluginLoaded() const {
    const char* name = std::getenv("NCCL_PROFILER_PLUGIN");
    if (!name) return;
    if (void* plugin = dlopen(name, RTLD_NOW | RTLD_NOLOAD))
      dlclose(plugin);
    else
      std::fprintf(stderr, "rank %d: warning: %s is not loaded; try NCCL_DEBUG=INFO\n", rank_, name);
  }

  // Gives the handle back afterwards, so that NCCL's own dlclose still unloads the plugin.
  void callPlugin(long iteration) const {
    for (const PluginCall& call : options_.calls) {
      if (call.iteration != iteration) continue;
      void* plugin = dlopen(environment("NCCL_PROFILER_PLUGIN").c_str(), RTLD_NOW);
      void* function = plugin ? dlsym(plugin, call.symbol.c_str()) : nullptr;
      if (!function) throw std::runtime_error(dlerror());
      int result = reinterpret_cast<int (*)(const void*)>(function)(nullptr);
      std::printf("rank %d: %s@%ld returned %d\n", rank_, call.symbol.c_str(), iteration, result);
      dlclose(plugin);
    }
  }

  nccl::UniqueId shareUniqueId() {
    nccl::UniqueId id;
    std::filesystem::path file = rendezvous_ / ("id" + std::to_string(idsShared_++));
    if (rank_ == 0) {
      nccl::getUniqueId(&id);
      std::ofstream(rendezvous_ / "draft").write(id.bytes, sizeof id);
      std::filesystem::rename(rendezvous_ / "draft", file);
    }
    awaitFile(file);
    std::ifstream(file).read(id.bytes, sizeof id);
    return id;
  }

  void barrier(const std::string& name) const {
    const std::ofstream arrived(rendezvous_ / (name + std::to_string(rank_)));
    for (int peer = 0; peer < size_; peer++) awaitFile(rendezvous_ / (name + std::to_string(peer)));
  }

  static void awaitFile(const std::filesystem::path& file) {
    while (!std::filesystem::exists(file)) sleepMicroseconds(1000);
  }

  void report() {
    std::printf("rank %d: %s %zu bytes %s", rank_, options_.op.c_str(), options_.bytes,
                options_.check ? "correct" : "unchecked");
    if (size_t count = timesPerOp_.size()) {
      std::ranges::sort(timesPerOp_);
      std::printf(", us/op over %zu iterations: median %.1f mean %.1f", count, timesPerOp_[count / 2],
                  mean(timesPerOp_));
    }
    if (!timesByFault_[1].empty())
      std::printf(", without the fault %.1f, with it %.1f", mean(timesByFault_[0]), mean(timesByFault_[1]));
    std::printf("\n");
  }

  const int rank_ = std::stoi(environment("RANK"));
  const int size_ = std::stoi(environment("WORLD_SIZE"));
  const std::filesystem::path rendezvous_ = environment("RENDEZVOUS_DIR");
  const Options options_;
  std::mt19937 random_;  // the same on every rank
  bool faulty_ = false;
  std::vector<Communicator> comms_;
  std::vector<Operation> operations_;
  std::vector<double> timesPerOp_, timesByFault_[2];
  int idsShared_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    Rank(argc, argv).run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rank %s: %s\n", std::getenv("RANK") ? std::getenv("RANK") : "?", error.what());
    _exit(1);
  }
}
