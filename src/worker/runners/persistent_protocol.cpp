#include "worker/runners/persistent_protocol.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "entry/escape.hpp"
#include "util/text.hpp"

namespace ctq::worker {

std::string get_request_object(const Job& job) {
    return unescape_object(job.entry().object());
}

std::optional<PersistentAnswer> parse_persistent_answer(std::string_view line, std::string_view object) {
    using enum PersistentAnswer::Kind;
    constexpr size_t max_message_bytes = 4096;
    if (line.ends_with('\r')) line.remove_suffix(1);
    const size_t separator_index = line.find_first_of(" \t");
    const bool is_named = separator_index != std::string_view::npos && line[separator_index] == '\t';
    const auto exit_code = parse_number<uint8_t>(consume_token(line, is_named ? '\t' : ' '));
    if (!exit_code) return std::nullopt;
    if (is_named) {
        if (!line.starts_with(object) || (line.size() > object.size() && line[object.size()] != '\t'))
            return PersistentAnswer{names_other_object, *exit_code, ""};
        line.remove_prefix(std::min(line.size(), object.size() + 1));
    }
    return PersistentAnswer{is_named ? names_request : unnamed, *exit_code,
                            std::string(line.substr(0, max_message_bytes))};
}

std::optional<std::string> find_script_argument(const StringList& arguments) {
    constexpr std::array<std::string_view, 14> interpreters{"sh",   "bash", "dash", "ksh",  "zsh", "python", "pypy",
                                                            "perl", "ruby", "node", "java", "php", "lua",    "Rscript"};
    std::string_view name = arguments.front();
    name.remove_prefix(name.rfind('/') + 1);
    name = name.substr(0, name.find_last_not_of("0123456789.") + 1);
    if (!std::ranges::contains(interpreters, name)) return std::nullopt;
    const auto script = std::find_if(arguments.begin() + 1, arguments.end(),
                                     [](const std::string& argument) { return !argument.starts_with('-'); });
    return script == arguments.end() ? std::nullopt : std::optional(*script);
}

StringList make_persistent_environment(const Run& run) {
    return {"CTQ_OBJECT=",           "CTQ_ENTRY_USER=",
            "CTQ_TICKET=",           "CTQ_SLOT=",
            "CTQ_ATTEMPT=",          fmt::format("CTQ_TASK={}", run.jobs.front().task()),
            "CTQ_QUEUE=" + run.queue};
}

}  // namespace ctq::worker
