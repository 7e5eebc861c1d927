#include <boost/filesystem/operations.hpp>

#include "config/config.hpp"
#include "os/file.hpp"
#include "os/system.hpp"
#include "util/duration.hpp"
#include "util/hash.hpp"
#include "util/lines.hpp"
#include "util/text.hpp"

namespace ctq {
namespace {

namespace fs = boost::filesystem;

/// Passes the path of `Config::memory_copy` across exec.
constexpr const char* copy_variable = "CTQ_CONFIG_COPY";

/// Returns the directory in `$variable_name`, or else `$HOME/home_relative_path`. A relative path in either variable is
/// ignored, as the XDG specification requires.
std::optional<std::string> get_xdg_directory(const char* variable_name, std::string_view home_relative_path) {
    if (auto directory = os::get_env(variable_name); directory && directory->starts_with('/')) return directory;
    const auto home = os::get_env("HOME");
    return home && home->starts_with('/') ? std::optional(fmt::format("{}/{}", *home, home_relative_path))
                                          : std::nullopt;
}

std::optional<std::string> find_config_file() {
    const std::string directory_list =
        fmt::format("{}:{}:/etc", get_xdg_directory("XDG_CONFIG_HOME", ".config").value_or(""),
                    os::get_env("XDG_CONFIG_DIRS").value_or(""));
    for (std::string_view remaining = directory_list; !remaining.empty();) {
        const std::string_view directory = consume_token(remaining, ':');
        std::string path = fmt::format("{}/ctq/ctq.toml", directory);
        // Under sudo, HOME may be a directory that this account cannot search.
        boost::system::error_code ignored_error;
        if (directory.starts_with('/') && fs::exists(path, ignored_error)) return path;
    }
    return std::nullopt;
}

Timings read_timings_from_environment() {
    Timings timings;
    const std::map<std::string_view, Duration*> settings{{"lease", &timings.session_lease},
                                                         {"grace", &timings.termination_grace},
                                                         {"patience", &timings.lock_wait_timeout}};
    for (const std::string& item : split(os::get_env("CTQ_TIMINGS").value_or(""), ',')) {
        std::string_view remaining = item;
        const auto setting = settings.find(consume_token(remaining, '='));
        const auto duration = parse_duration(remaining);
        if (setting == settings.end() || duration < 100ms)
            throw_error(ErrorKind::config,
                        "invalid CTQ_TIMINGS item {}: expected NAME=DURATION, with NAME one of lease, grace and "
                        "patience, and DURATION at least 100ms",
                        quote(item));
        *setting->second = *duration;
    }
    return timings;
}

std::string read_config_text(const os::File& file) {
    std::string text;
    copy_all([&](std::span<char> buffer) { return file.read(buffer); },
             [&](std::string_view block) {
                 text += block;
                 if (text.size() > size_t{16} << 20)
                     throw_error(ErrorKind::config, "cannot load the configuration: {} is larger than 16 MiB",
                                 file.path());
             });
    return text;
}

/// Relative paths start at the directory of `path` if `has_directory`, or else at the working directory.
Config parse_config_file(const std::string& text, const std::string& path, bool has_directory) {
    Config config = parse_config(text, fs::absolute(path).string(), has_directory ? "" : fs::current_path().string());
    config.hash = hash_bytes(text);
    return config;
}

/// Calls `read_file`, and rethrows its errors as `ErrorKind::config`. Resource exhaustion is transient, and keeps its
/// kind.
template <class ReadFile>
auto translate_to_config_error(ReadFile read_file) {
    try {
        return read_file();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::config || error.is_resource_exhausted()) throw;
        throw_error(ErrorKind::config, "cannot load the configuration: {}", error.what());
    }
}

Config read_config(const std::string& path) {
    const auto inherited_path = os::get_env(copy_variable);
    os::set_env(copy_variable, "");
    const os::File file = os::File::open_input(inherited_path.value_or(path));
    const std::string text = read_config_text(file);
    const bool is_stream = inherited_path || path == "-" || path.starts_with("/dev/fd/") ||
                           path.starts_with("/dev/std") || path.starts_with("/proc/") ||
                           !file.get_status().is_regular_file();
    Config config = parse_config_file(text, path, !is_stream);
    if (is_stream) {
        config.memory_copy = std::make_shared<os::File>(os::File::create_in_memory());
        config.memory_copy->write_at(0, text);
    }
    return config;
}

}  // namespace

Config load_config(const std::optional<std::string>& explicit_path) {
    const auto path = explicit_path ? explicit_path : find_config_file();
    Config config = path ? translate_to_config_error([&] { return read_config(*path); }) : Config();
    config.timings = read_timings_from_environment();
    return config;
}

std::optional<Config> reload_config(const Config& current) {
    if (current.path.empty() || current.memory_copy) return std::nullopt;
    const std::string text =
        translate_to_config_error([&] { return read_config_text(os::File::open_input(current.path)); });
    if (hash_bytes(text) == current.hash) return std::nullopt;
    Config config = parse_config_file(text, current.path, true);
    config.check_usable();
    config.timings = current.timings;
    return config;
}

void export_config_copy(const Config& config) {
    if (!config.memory_copy) return;
    config.memory_copy->make_inheritable();
    os::set_env(copy_variable, config.get_reload_path());
}

std::string get_default_directory() {
    const auto directory = get_xdg_directory("XDG_STATE_HOME", ".local/state");
    if (!directory)
        throw_error(ErrorKind::config,
                    "cannot determine the queue directory: HOME is not set; give --dir, or set CTQ_DIR");
    return *directory + "/ctq";
}

}  // namespace ctq
