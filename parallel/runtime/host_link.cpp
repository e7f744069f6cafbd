#include "parallel/runtime/host_link.h"

#include <vector>

namespace plait {
namespace {

// A ticket is the event that marks the end of its copy.
class HostLink final : public Communicator {
 public:
  explicit HostLink(Device& device) : device_(device) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }

  Ticket start(const Transfer& transfer) override {
    const auto& [from, to] = std::tie(transfer.input, transfer.output);
    const bool uploads = transfer.kind == Transfer::Kind::receive;
    const Stream stream = uploads ? uploads_ : downloads_;
    device_.record(computed_, Stream::compute);
    device_.wait(stream, computed_);
    uploads ? device_.upload(from.data(), to.data(), from.bytes(), stream)
            : device_.download(from.data(), to.data(), from.bytes(), stream);

    if (spare_events_.empty()) spare_events_.push_back(device_.create_event());
    const Event copied = spare_events_.back();
    spare_events_.pop_back();
    device_.record(copied, stream);
    return static_cast<Ticket>(copied);
  }

  void finish(Ticket ticket) override {
    device_.wait(Stream::compute, spare_events_.emplace_back(static_cast<Event>(ticket)));
  }

 private:
  Device& device_;
  Stream uploads_ = device_.create_stream();
  Stream downloads_ = device_.create_stream();
  Event computed_ = device_.create_event();
  std::vector<Event> spare_events_;
};

}  // namespace

std::shared_ptr<Communicator> connect_to_host(Device& device) {
  return std::make_shared<HostLink>(device);
}

}  // namespace plait
