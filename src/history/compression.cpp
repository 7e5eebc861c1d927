#include "history/compression.hpp"

#include <zstd.h>

#include <memory>

#include "util/record.hpp"

namespace ctq::history {

void append_compressed(std::string& out, std::string_view text) {
    thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
    if (!context) throw std::bad_alloc();
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
    // Lines mostly repeat their neighbours, so a match table that fits in the L1 cache is faster and no worse.
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_hashLog, 12);
    ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
    // Most pages of this buffer are never touched, so they are never allocated.
    const size_t max_frame_bytes = ZSTD_compressBound(text.size());
    const auto frame = std::make_unique_for_overwrite<char[]>(max_frame_bytes);
    const size_t size = ZSTD_compress2(context.get(), frame.get(), max_frame_bytes, text.data(), text.size());
    if (ZSTD_isError(size) != 0) throw std::bad_alloc();
    out.append(frame.get(), size);
}

void decompress_frame(std::string_view frame, std::string& text, uint64_t max_content_bytes) {
    thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
    if (!context) throw std::bad_alloc();
    const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
    if (size > max_content_bytes)
        throw CorruptionError(
            fmt::format("the zstd frame has no content size of at most {}", format_size(max_content_bytes)));
    text.resize(size);
    if (ZSTD_decompressDCtx(context.get(), text.data(), text.size(), frame.data(), frame.size()) != size)
        throw CorruptionError("the zstd frame cannot be decompressed");
}

}  // namespace ctq::history
