#include "checksum/digest_table.hpp"

#include <boost/filesystem/operations.hpp>
#include <utility>

#include "ctq/entry.hpp"
#include "manifest/reader.hpp"
#include "os/regular_file.hpp"

namespace ctq::checksum {
namespace {

/// Returns the directory of `path` with all symbolic links resolved, and with a trailing slash.
std::string get_canonical_directory(const std::string& path) {
    boost::system::error_code ignored_error;
    const std::string directory =
        boost::filesystem::canonical(boost::filesystem::path(path).parent_path(), ignored_error).string();
    return directory.ends_with('/') ? directory : directory + "/";
}

}  // namespace

DigestTable::DigestTable(StringList manifest_paths) : manifest_paths_(std::move(manifest_paths)) {
    for (uint32_t manifest_index = 0; manifest_index < manifest_paths_.size(); ++manifest_index)
        load_manifest(manifest_index);
}

void DigestTable::load_manifest(uint32_t manifest_index) {
    const std::string& path = manifest_paths_[manifest_index];
    const os::File file = os::open_regular_file(path);
    manifest_statuses_.push_back(file.get_status());
    canonical_directories_.push_back(get_canonical_directory(path));
    const auto reject_line = [&](const std::string& cause, uint64_t line_number) {
        throw_error(ErrorKind::invalid_data, "{}:{}: {}", path, line_number, cause);
    };
    manifest::read_manifest(
        path, [&](std::span<char> buffer) { return file.read(buffer); },
        {[&](const manifest::Record& record, uint64_t /*line_number*/) { add_record(record, manifest_index); },
         reject_line});
}

std::string_view DigestTable::get_digest(const StoredRecord& record) const {
    return {digests_.at(record.digest), manifest::get_digest_bytes(record.algorithm)};
}

void DigestTable::add_record(const manifest::Record& record, uint32_t manifest_index) {
    // No object is that long, and the hash map's keys are limited.
    if (record.path.size() > max_line_bytes) return;
    const auto [index, is_new] = record_indexes_.emplace(record.path, StringHashMap::get_fingerprint(record.path),
                                                         static_cast<uint32_t>(records_.size()));
    StoredRecord& stored = is_new ? records_.emplace_back() : records_[*index];
    if (!is_new && record.algorithm <= stored.algorithm) {
        stored.is_contradicted |= record.algorithm == stored.algorithm && record.digest != get_digest(stored);
        return;
    }
    stored = {digests_.allocate(record.digest.size()), manifest_index, record.algorithm};
    record.digest.copy(digests_.at(stored.digest), record.digest.size());
}

const uint32_t* DigestTable::find_through_links(const std::string& path) const {
    const std::string canonical_path = get_canonical_directory(path) + path.substr(path.rfind('/') + 1);
    for (size_t i = 0; i < manifest_paths_.size(); ++i) {
        if (!canonical_path.starts_with(canonical_directories_[i])) continue;
        const std::string directory = manifest_paths_[i].substr(0, manifest_paths_[i].rfind('/') + 1);
        if (const uint32_t* index =
                record_indexes_.find(directory + canonical_path.substr(canonical_directories_[i].size())))
            return index;
    }
    return nullptr;
}

std::optional<ExpectedDigest> DigestTable::find_digest(const std::string& path) const {
    if (records_.empty()) return std::nullopt;
    const uint32_t* index = record_indexes_.find(path);
    if (index == nullptr) index = find_through_links(path);
    if (index == nullptr) return std::nullopt;
    const StoredRecord& record = records_[*index];
    return ExpectedDigest{record.algorithm, std::string(get_digest(record)), manifest_paths_[record.manifest_index],
                          record.is_contradicted};
}

bool DigestTable::is_current(const StringList& manifest_paths) const {
    const auto is_unchanged = [](const std::string& path, const os::FileStatus& loaded_status) {
        const auto status = os::get_path_status(path);
        return status && status->is_same_file(loaded_status) && status->size == loaded_status.size &&
               status->modified_at == loaded_status.modified_at;
    };
    return manifest_paths == manifest_paths_ && std::ranges::equal(manifest_paths_, manifest_statuses_, is_unchanged);
}

}  // namespace ctq::checksum
