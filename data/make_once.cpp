#include "data/make_once.h"

#include <cerrno>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace plait {
namespace {

using Clock = std::chrono::steady_clock;

// What the lock's holder has last said.
struct Report {
  Index number = 0;  // It shows that a holder lives, even while it waits for a server.
  Index done = 0;
  Index total = 0;
};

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
    const Report none;
    const bool had_started = lseek(descriptor_, 0, SEEK_END) > 0;
    return pwrite(descriptor_, &none, sizeof none, 0) < 0 || had_started;
  }

  Report read() const {
    Report report;
    return pread(descriptor_, &report, sizeof report, 0) == sizeof report ? report : Report{};
  }

  void publish(Index done, Index total) {
    if (!is_ours_ || Clock::now() < next_publication_) return;
    const Report report = {++reports_, done, total};
    // Other hosts see only what is synced.
    if (pwrite(descriptor_, &report, sizeof report, 0) > 0) fdatasync(descriptor_);
    next_publication_ = Clock::now() + std::chrono::milliseconds(500);
  }

 private:
  int descriptor_;
  bool is_ours_;
  bool is_taken_;
  Index reports_ = 0;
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
  Report heard;
  Clock::time_point heard_at = Clock::now();
  while (!work.is_done()) {
    LockFile lock(work.lock);
    if (!lock.is_taken() || Clock::now() - heard_at > work.patience) {
      if (work.is_done()) return;
      if (lock.is_ours() && lock.mark_started()) remove_drafts(work.file);
      work.make([&](std::string_view task, Index done, Index total) {
        lock.publish(done, total);
        if (progress) progress(task, done, total);
      });
      return;
    }
    const Report report = lock.read();
    if (report.number != heard.number) heard_at = Clock::now();
    if (progress && (report.done != heard.done || report.total != heard.total)) {
      progress(work.task, report.done, report.total);
    }
    heard = report;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace plait
