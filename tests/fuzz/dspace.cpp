#include <cstdlib>

#include "util/text.hpp"
#include "worker/runners/dspace/entry_results.hpp"

namespace {

using namespace ctq;

/// Returns the result for the first of two objects, after parsing `text` in chunks of `chunk_size` bytes.
worker::JobResult parse_first_result(std::string_view text, size_t chunk_size, int exit_code) {
    worker::DspaceOutputParser parser("t", {"a", "b"});
    for (size_t offset = 0; offset < text.size(); offset += chunk_size)
        parser.parse_output(text.substr(offset, chunk_size));
    const worker::DspaceLaunch launch{parser.finish_parsing(), {.exit_code = exit_code}, {}};
    return worker::make_entry_result(launch, launch.output.objects.front(), {});
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    const std::string_view text(data, size);
    for (const int exit_code : {0, 1}) {
        // The outcome is independent of the read boundaries, and an object succeeds only if DSpace started it.
        const worker::JobResult result = parse_first_result(text, size, exit_code);
        if (result.outcome != parse_first_result(text, 3, exit_code).outcome) std::abort();
        if (result.outcome == Outcome::success && !text.contains("Curating id: a")) std::abort();
        const std::string progress = result.item_progress.value_or("");
        if (!progress.empty() && encode_item_progress(parse_item_progress(progress)) != progress) std::abort();
    }
    return 0;
}
