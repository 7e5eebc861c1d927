#pragma once

#include "cli/options.hpp"
#include "history/audit_event_writer.hpp"

namespace ctq::cli {

/// Adds `--comment`, whose text goes into every event of this invocation's actions.
inline void declare_comment_option(Options& options) {
    constexpr size_t max_comment_bytes = 4096;
    options
        .add_string("--comment", "TEXT", get_action_comment(),
                    "Record this text in the history, to say why. It has at most 4096 bytes.")
        .set_validator([](const std::string& text) -> std::expected<void, std::string> {
            if (text.size() <= max_comment_bytes) return {};
            return std::unexpected(fmt::format("expected at most 4096 bytes, not {}", text.size()));
        });
}

}  // namespace ctq::cli
