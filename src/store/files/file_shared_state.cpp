#include "store/files/file_shared_state.hpp"

#include "store/files/state_directory.hpp"
#include "util/hash.hpp"
#include "util/record.hpp"

namespace ctq::files {
namespace {

constexpr const char* shared_state_directory_name = "board";

class FileSharedState final : public SharedState {
public:
    FileSharedState(std::string directory, WarningHandler warn)
        : directory_(std::move(directory)), warn_(std::move(warn)) {}

    std::string read_value(KeySpace key_space, const std::string& name) override {
        const auto directory = open_directory();
        return directory ? read_item(*directory, make_file_name(key_space, name)).second : "";
    }

    std::map<std::string, std::string> read_all_values(KeySpace key_space) override {
        std::map<std::string, std::string> values;
        const auto directory = open_directory();
        for (const std::string& file : directory ? directory->list_names() : StringList()) {
            if (!file.starts_with(get_file_prefix(key_space)) || file.contains('.')) continue;
            if (auto item = read_item(*directory, file); !item.second.empty()) values.insert(std::move(item));
        }
        return values;
    }

    bool compare_and_swap(KeySpace key_space, const std::string& name, std::string_view expected,
                          std::string_view value) override {
        // The directory is not created, because it may be missing only while its disk is not mounted.
        const auto root = os::Directory::open(directory_);
        if (!root) return false;
        StateDirectory state_directory = StateDirectory::open_or_create(*root, warn_);
        state_directory.disable_blocking();
        const os::Directory directory = state_directory.create_subdirectory(shared_state_directory_name);
        const std::string file = make_file_name(key_space, name);
        try {
            const KernelLock mutex = state_directory.lock_key(file);
            if (read_item(directory, file).second != expected) return false;
            if (value.empty()) {
                directory.remove_file(file);
                return true;
            }
            const os::AtomicFile temp_file(directory, file + ".new", directory.file());
            temp_file.file().write_at(0, encode_record(name, value));
            directory.rename_file(file + ".new", directory, file);
            return true;
        } catch (const MutexBusyError&) {
            return false;
        }
    }

private:
    static std::string get_file_prefix(KeySpace key_space) {
        constexpr std::array prefixes{"rate-", "errors-", "running-", "kill-"};
        return prefixes.at(static_cast<size_t>(key_space));
    }

    static std::string make_file_name(KeySpace key_space, const std::string& name) {
        return fmt::format("{}{:016x}", get_file_prefix(key_space), hash_bytes(name));
    }

    /// Returns the key and the value stored in the file `name`. Both are empty if the file is missing or corrupt, which
    /// is expected after a power failure.
    static std::pair<std::string, std::string> read_item(const os::Directory& directory, const std::string& name) {
        const os::File file = directory.open_file(name, os::OpenMode::read);
        if (!file) return {};
        const std::string text = file.read_text();
        try {
            RecordReader record(text);
            return {record.read_text(), record.read_text()};
        } catch (const CorruptionError&) {
            return {};
        }
    }

    std::optional<os::Directory> open_directory() const {
        const auto root = os::Directory::open(directory_);
        const auto state_directory = root ? root->open_subdirectory(state_directory_name) : std::nullopt;
        return state_directory ? state_directory->open_subdirectory(shared_state_directory_name) : std::nullopt;
    }

    std::string directory_;
    WarningHandler warn_;
};

}  // namespace

std::unique_ptr<SharedState> open_shared_state(std::string directory, WarningHandler warn) {
    return std::make_unique<FileSharedState>(std::move(directory), std::move(warn));
}

}  // namespace ctq::files
