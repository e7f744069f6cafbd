#include "data/make_once.h"

#include <array>
#include <cerrno>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;
using Amount = std::array<Index, 2>;  // done and total

// The lock, whose holder also writes its progress there. The system frees it if the holder dies.
class LockFile {
 public:
  explicit LockFile(const std::filesystem::path& path)
      : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)),
        is_ours_(flock(descriptor_, LOCK_EX | LOCK_NB) == 0),
        is_taken_(!is_ours_ && errno == EWOULDBLOCK) {}
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile() { close(descriptor_); }

  bool is_ours() const { return is_ours_; }
  bool is_taken() const { return is_taken_; }

  // Returns whether an earlier holder had started too, and so may have left a draft.
  bool mark_started() const {
    const Amount none{};
    const bool had_started = lseek(descriptor_, 0, SEEK_END) > 0;
    return pwrite(descriptor_, none.data(), sizeof none, 0) < 0 || had_started;
  }

  Amount read() const {
    Amount amount{};
    return pread(descriptor_, amount.data(), sizeof amount, 0) == sizeof amount ? amount : Amount{};
  }

  void publish(Amount amount) {
    if (!is_ours_ || Clock::now() < next_publication_) return;
    // Other hosts see only what is synced.
    if (pwrite(descriptor_, amount.data(), sizeof amount, 0) > 0) fdatasync(descriptor_);
    next_publication_ = Clock::now() + std::chrono::milliseconds(500);
  }

 private:
  int descriptor_;
  bool is_ours_;
  bool is_taken_;
  Clock::time_point next_publication_;
};

// What killed processes left behind can be as large as the file. Looking for it takes as long as
// the folder has files.
void remove_drafts(const std::filesystem::path& file) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(file.parent_path(), ignored)) {
    if (entry.path().extension() == ".draft" && entry.path().stem().stem() == file.filename()) {
      std::filesystem::remove(entry.path(), ignored);
    }
  }
}

}  // namespace

void make_once(const SharedWork& work, const Progress& progress) {
  Amount heard{};
  Clock::time_point heard_at = Clock::now();
  while (!work.is_done()) {
    LockFile lock(work.lock);
    if (!lock.is_taken() || Clock::now() - heard_at > work.patience) {
      if (work.is_done()) return;
      if (lock.is_ours() && lock.mark_started()) remove_drafts(work.file);
      work.make([&](std::string_view task, Index done, Index total) {
        lock.publish({done, total});
        if (progress) progress(task, done, total);
      });
      return;
    }
    if (const Amount amount = lock.read(); amount != heard) {
      heard = amount;
      heard_at = Clock::now();
      if (progress) progress(work.task, amount[0], amount[1]);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace plait
