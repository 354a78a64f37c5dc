// A simulated card: the kernels' registers, memory ports and streams, joined as link.cfg says.
//
// The environment sets how it behaves: CARD_STALLS is the percentage of cycles in which each channel
// stalls, CARD_LATENCY that of the memory, and with CARD_FAILS memory answers with errors.
#pragma once

#include <cstdlib>
#include <fstream>
#include <list>
#include <memory>

#include "memory.h"

struct Argument {
  uint32_t offset;
  // A pointer's memory port, and the banks that it is linked to.
  std::string port;
  int first_bank, last_bank;
};

struct Unit {
  std::string kernel, instance, protocol;
  // 0 without registers.
  uint64_t register_bytes;
  std::vector<Argument> arguments;
};

// Defined in the model.cpp that is written for each system.
std::vector<Unit> model_units();
std::vector<std::pair<std::string, std::string>> model_links();

inline uint64_t setting(const char* name, uint64_t otherwise) {
  return std::getenv(name) ? std::stoull(std::getenv(name)) : otherwise;
}

// A stream between two kernels, with room for a few beats as in a chain of register slices.
class Link {
 public:
  Link(const std::string& from, const std::string& to) : name_(from), from_(from + "_t"), to_(to + "_t") {
    for (const char* field : {"data", "keep", "last"}) fields_.push_back({from_.field(field), to_.field(field)});
  }

  void drive(Stalls& stalls) {
    from_.accept(beats_.size() < 8, stalls);
    const bool offers = to_.offer(!beats_.empty(), stalls);
    size_t at = 0;
    for (const auto& [source, sink] : fields_) {
      if (offers) std::memcpy(sink.data, &beats_.front()[at], sink.bytes);
      at += sink.bytes;
    }
  }

  void sample(uint64_t cycle) {
    if (to_.fires()) beats_.pop_front();
    if (!from_.fires()) return;
    std::string& beat = beats_.emplace_back();
    for (const auto& [source, sink] : fields_) beat.append(reinterpret_cast<char*>(source.data), source.bytes);
    if (!count_++) first_ = cycle;
    last_ = cycle;
  }

  void report(std::ostream& out) const { out << name_ << ' ' << count_ << ' ' << last_ - first_ + 1 << '\n'; }

 private:
  std::string name_;
  Channel from_, to_;
  std::vector<std::pair<Pin, Pin>> fields_;
  std::deque<std::string> beats_;
  uint64_t count_ = 0, first_ = 0, last_ = 0;
};

struct MemoryPort {
  MemoryPort(const Unit& unit, const Argument& pointer)
      : name(unit.instance + "_" + pointer.port), pointer(pointer), is_mover(unit.protocol == "ap_ctrl_hs"),
        memory(name, 1u << 31, setting("CARD_LATENCY", 100)) {}
  std::string name;
  Argument pointer;
  bool is_mover;
  Memory memory;
  Pin rvalid = pin(name + "_rvalid"), rready = pin(name + "_rready");
};

class Platform {
 public:
  // A bank's number is below this. The memory of a higher index is the range of banks from 0 to the difference.
  static constexpr int kBanks = 32;

  const std::vector<Unit> units = model_units();

  Platform() {
    is_rising("ap_clk") = true;
    for (const Unit& unit : units)
      for (const Argument& argument : unit.arguments)
        if (!argument.port.empty()) ports_.emplace_back(unit, argument);
    for (const auto& [from, to] : model_links()) links_.emplace_back(from, to);
    for (MemoryPort& port : ports_) port.memory.lateness = setting("CARD_STALLS", 0);
    confine();
    for (int cycle = 0; cycle < 16; ++cycle) edges([] {});
    pin("ap_rst_n").set(1);
  }

  // For each stream: its beats, and the cycles from the first to the last.
  void report(std::ostream& out) const {
    for (const Link& link : links_) link.report(out);
  }

  void run(uint64_t cycles) {
    while (cycles--) tick([] {});
  }

  void write(const Unit& unit, uint32_t offset, uint32_t word) {
    Channel aw = registers(unit, "aw"), w = registers(unit, "w"), b = registers(unit, "b");
    const auto drive = [&] {
      aw.field("addr").set(offset * aw.valid());
      w.field("data").set(word * w.valid()), w.field("strb").set(15 * w.valid());
    };
    access({&aw, &w}, drive, b, [] {});
  }

  uint32_t read(const Unit& unit, uint32_t offset) {
    Channel ar = registers(unit, "ar"), r = registers(unit, "r");
    uint32_t word = 0;
    access({&ar}, [&] { ar.field("addr").set(offset * ar.valid()); }, r, [&] { word = r.field("data").get(); });
    // A read over PCI Express takes about this long.
    run(100);
    return word;
  }

  // A buffer starts with noise, and only the ports on its banks may touch it.
  Range allocate(uint64_t bytes, int group) {
    const int bank = group < kBanks ? group : group - kBanks;
    const uint64_t start = (setting("CARD_FAILS", 0) ? 1ull << 31 : (0x400ull + bank) << 28) + used_;
    used_ += (bytes / 4096 + 2) * 4096;
    Buffer& buffer = buffers_.emplace_back(Buffer{{start, start + bytes}, bank, std::string(bytes, 0)});
    for (char& byte : buffer.synced) byte = stalls_.noise();
    store(start, buffer.synced);
    confine();
    return buffer.range;
  }

  void release(uint64_t start) {
    buffers_.remove_if([&](const Buffer& buffer) { return buffer.range.start == start; });
    confine();
  }

  void store(uint64_t address, const std::string& bytes) {
    Buffer& buffer = holder(address);
    buffer.synced.replace(address - buffer.range.start, bytes.size(), bytes);
    for (MemoryPort& port : ports_)
      if (reaches(port, buffer)) port.memory.store(address, bytes);
  }

  // Each port has a copy of the memory, so a byte is taken from the one that has changed it.
  std::string fetch(uint64_t address, uint64_t size) {
    Buffer& buffer = holder(address);
    const std::string before = buffer.synced.substr(address - buffer.range.start, size);
    std::string bytes = before;
    for (MemoryPort& port : ports_) {
      const std::string copy = reaches(port, buffer) ? port.memory.fetch(address, size) : before;
      for (size_t i = 0; i < size; ++i)
        if (copy[i] != before[i]) bytes[i] = copy[i];
    }
    store(address, bytes);
    return bytes;
  }

 private:
  struct Buffer {
    Range range;
    int bank;
    std::string synced;
  };

  static Channel registers(const Unit& unit, const char* name) { return Channel(unit.instance + "_s_axi_control_" + name); }

  static bool reaches(const MemoryPort& port, const Buffer& buffer) {
    return port.pointer.first_bank <= buffer.bank && buffer.bank <= port.pointer.last_bank;
  }

  Buffer& holder(uint64_t address) {
    return *std::find_if(buffers_.begin(), buffers_.end(), [&](Buffer& each) { return each.range.holds(address); });
  }

  // A port that has bursts under way when a buffer comes or goes is a fault.
  void confine() {
    for (MemoryPort& port : ports_) {
      std::vector<Range> ranges;
      for (const Buffer& buffer : buffers_)
        if (reaches(port, buffer)) ranges.push_back(buffer.range);
      port.memory.confine(ranges, ranges);
    }
  }

  // `drive` sets the requests' fields, which hold only while they are valid.
  template <class Drive, class Take>
  void access(std::vector<Channel*> requests, Drive drive, Channel& response, Take take) {
    std::vector<bool> is_sent(requests.size());
    bool is_done = false;
    for (int waited = 0; !is_done; ++waited) {
      if (waited > 10000) throw Fault(std::string(response.field("valid").name) + " never comes");
      for (size_t i = 0; i < requests.size(); ++i) requests[i]->offer(!is_sent[i], stalls_);
      drive();
      response.accept(true, stalls_);
      tick([&] {
        for (size_t i = 0; i < requests.size(); ++i) is_sent[i] = requests[i]->fires() || is_sent[i];
        if (!(is_done = response.fires())) return;
        if (response.field("resp").get()) throw Fault(std::string(response.field("resp").name) + " is an error");
        take();
      });
    }
    for (Channel* request : requests) request->withdraw();
  }

  template <class Sample>
  void tick(Sample sample) {
    for (MemoryPort& port : ports_) port.memory.drive(cycle_, stalls_);
    for (Link& link : links_) link.drive(stalls_);
    edges([&] {
      sample();
      for (Link& link : links_) link.sample(cycle_);
      for (MemoryPort& port : ports_) {
        if (port.is_mover && *port.rvalid.data && !*port.rready.data) throw Fault(port.name + " keeps the bus waiting");
        port.memory.sample(cycle_, stalls_);
      }
    });
    ++cycle_;
  }

  // An MMCM's outputs rise together, and half a cycle after ap_clk.
  template <class Sample>
  void edges(Sample sample) {
    const auto settle = [&](int kernel, int slow, int fast) {
      *clock_.data = kernel, *slow_.data = slow, *fast_.data = fast;
      model_eval();
    };
    settle(0, 1, 1);
    settle(0, 1, 0);
    sample();
    settle(1, 0, 1);
    settle(1, 0, 0);
  }

  Pin clock_ = pin("ap_clk"), slow_ = pin("mmcm_1x"), fast_ = pin("mmcm_2x");
  Stalls stalls_{setting("CARD_STALLS", 0), 1};
  std::list<MemoryPort> ports_;
  std::list<Link> links_;
  std::list<Buffer> buffers_;
  uint64_t cycle_ = 0, used_ = 0;
};
