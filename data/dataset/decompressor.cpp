#include "data/dataset/decompressor.h"

#include <algorithm>

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "core/error.h"

namespace plait {

// A file may have several frames, as it does when compressed files are joined.
class Decompressor::Codec {
 public:
  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  // Takes what it can off the fronts of both. Returns whether a frame has just ended.
  virtual bool unpack(std::string_view& in, std::span<char>& out, const std::string& name) = 0;
};

namespace {

constexpr Index block_bytes = Index{128} << 10;

class Gzip final : public Decompressor::Codec {
 public:
  Gzip() {
    constexpr int gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  bool unpack(std::string_view& in, std::span<char>& out, const std::string& name) override {
    // Tapes and block devices pad a file with zeros, which gzip skips.
    if (is_after_member_) {
      in.remove_prefix(std::min(in.find_first_not_of('\0'), in.size()));
      if (in.empty()) return true;
    }
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = in.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int result = inflate(&stream_, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
      refuse("{}: is a damaged gzip file: {}. Copy it again.", name,
             stream_.msg != nullptr ? stream_.msg : zError(result));
    }
    in.remove_prefix(in.size() - stream_.avail_in);
    out = out.last(stream_.avail_out);
    is_after_member_ = result == Z_STREAM_END;
    if (is_after_member_) inflateReset(&stream_);
    return is_after_member_;
  }

 private:
  z_stream stream_{};
  bool is_after_member_ = false;
};

class Zstandard final : public Decompressor::Codec {
 public:
  Zstandard() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
    if (!context_) throw std::bad_alloc();
  }

  bool unpack(std::string_view& in, std::span<char>& out, const std::string& name) override {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const std::size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
    if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge) {
      refuse("{}: needs a window above the limit of 128 MiB. Unpack it with `zstd -d --long=31`.",
             name);
    }
    if (ZSTD_isError(result)) {
      refuse("{}: is a damaged Zstandard file: {}. Copy it again.", name,
             ZSTD_getErrorName(result));
    }
    in.remove_prefix(from.pos);
    out = out.subspan(to.pos);
    return result == 0;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> context_;
};

}  // namespace

Decompressor::Decompressor(const std::filesystem::path& path) : file_(path) {
  const std::string head = file_.read(0, std::min<Index>(file_.size(), 4));
  if (head.starts_with("\x1f\x8b\x08")) codec_ = std::make_unique<Gzip>();
  // A skippable frame, with which pzstd begins, has 16 signatures.
  const bool is_skippable =
      head.size() == 4 && head.ends_with("\x2a\x4d\x18") && (head[0] & 0xf0) == 0x50;
  if (head == "\x28\xb5\x2f\xfd" || is_skippable) {
    codec_ = std::make_unique<Zstandard>();
  }
}

Decompressor::~Decompressor() = default;

void Decompressor::read(Index bytes, std::string& out) {
  if (!codec_) bytes = std::min(bytes, file_.size() - position_);
  out.resize(out.size() + bytes);
  std::span<char> room = std::span(out).last(bytes);
  if (codec_) {
    unpack(room);
    out.resize(out.size() - room.size());
  } else {
    file_.read(position_, std::as_writable_bytes(room));
    position_ += bytes;
  }
}

void Decompressor::unpack(std::span<char>& out) {
  while (!out.empty()) {
    if (input_.empty()) {
      input_ = block_ = file_.read(position_, std::min(block_bytes, file_.size() - position_));
      position_ += std::ssize(block_);
    }
    const bool has_input = !input_.empty();
    if (!has_input && is_between_frames_) return;
    const std::size_t room = out.size();
    is_between_frames_ = codec_->unpack(input_, out, file_.path().string());
    if (!has_input && !is_between_frames_ && out.size() == room) {
      refuse("{}: is cut short: its compressed data ends too early. Copy it again.",
             file_.path().string());
    }
  }
}

}  // namespace plait
