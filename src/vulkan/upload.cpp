#include "vulkan/upload.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>

#include "base/error.h"
#include "base/order.h"
#include "base/parallel.h"

namespace pumice::vulkan {
namespace {

constexpr uint64_t largest_chunk = uint64_t{1} << 20U;
constexpr uint64_t most_lanes = 8;
/// Larger tensors are prepared one at a time, each on all cores; smaller ones side by side.
constexpr uint64_t large_tensor = uint64_t{16} << 20U;

/// A staging buffer cut into lanes, so that some threads fill theirs while the device drains the others.
class Stream {
 public:
  Stream(Device& device, uint64_t total_bytes, const Patience& patience) : patience_(patience) {
    chunk_bytes_ = std::clamp<uint64_t>(total_bytes, 1, largest_chunk);
    const uint64_t lanes = std::clamp<uint64_t>(total_bytes / chunk_bytes_, 1, most_lanes);
    staging_ = Buffer(device, lanes * chunk_bytes_, Memory::staging);
    for (uint64_t i = 0; i < lanes; ++i) lanes_.emplace_back(device);
  }

  void send(const Tensor& tensor, const Buffer& target, uint64_t offset) {
    const uint64_t size = tensor.byte_count();
    parallel_for(static_cast<int64_t>((size + chunk_bytes_ - 1) / chunk_bytes_), [&](int64_t chunk) {
      const uint64_t start = chunk * chunk_bytes_;
      send_chunk({tensor.data() + start, std::min(chunk_bytes_, size - start)}, target, offset + start);
    });
  }

  void finish() {
    for (Lane& lane : lanes_) lane.commands.wait(patience_);
  }

 private:
  struct Lane {
    explicit Lane(Device& device) : commands(device) {}
    std::mutex mutex;
    Commands commands;
  };

  void send_chunk(std::span<const std::byte> bytes, const Buffer& target, uint64_t offset) {
    const size_t index = next_lane_++ % lanes_.size();
    Lane& lane = lanes_[index];
    const std::lock_guard lock(lane.mutex);
    lane.commands.wait(patience_);
    std::memcpy(staging_.mapped() + index * chunk_bytes_, bytes.data(), bytes.size());
    lane.commands.begin();
    lane.commands.copy(staging_.handle(), index * chunk_bytes_, target.handle(), offset, bytes.size());
    lane.commands.end();
    lane.commands.submit();
  }

  const Patience& patience_;
  uint64_t chunk_bytes_;
  Buffer staging_;
  std::deque<Lane> lanes_;
  std::atomic<size_t> next_lane_ = 0;
};

}  // namespace

void upload(Device& device, const std::vector<Buffer>& buffers, std::span<const plan::Upload> uploads,
            const Patience& patience, const std::function<void()>& on_done) {
  if (uploads.empty()) return;
  std::vector<const plan::Upload*> order;
  uint64_t total_bytes = 0;
  for (const plan::Upload& item : uploads) {
    order.push_back(&item);
    total_bytes += item.region.size;
  }
  sort_by(order, [](const auto* upload) { return -static_cast<double>(upload->region.size); });

  Stream stream(device, total_bytes, patience);
  const auto send = [&](const plan::Upload& item) {
    patience.throw_if_cancelled();
    const Tensor contents = item.contents();
    const Buffer& target = buffers.at(item.region.buffer);
    ensure(contents.byte_count() <= item.region.size && item.region.offset + item.region.size <= target.size(),
           "an upload fits its region");
    stream.send(contents, target, item.region.offset);
    on_done();
  };
  auto next = order.begin();
  for (; next != order.end() && (*next)->region.size > large_tensor; ++next) send(**next);
  parallel_for(order.end() - next, [&](int64_t i) { send(*next[i]); });
  stream.finish();
}

}  // namespace pumice::vulkan
