#include "checksum/digest_finder.hpp"

#include <algorithm>
#include <ranges>

#include "entry/syntax.hpp"
#include "manifest/reader.hpp"
#include "os/directory.hpp"
#include "os/regular_file.hpp"
#include "util/lines.hpp"

namespace ctq::checksum {
namespace {

constexpr auto recheck_interval = 1s;
/// When the cached bags exceed either limit, they are all dropped.
constexpr size_t max_cached_records = 2'000'000;
constexpr size_t max_cached_directories = 10'000;

/// Returns the payload and tag manifests of `directory`, which has a trailing slash, or none if it is not a bag.
StringList list_bag_manifests(const std::string& directory) {
    const auto bag =
        os::get_path_status(directory + manifest::bag_declaration_name) ? os::Directory::open(directory) : std::nullopt;
    StringList paths;
    for (const std::string& name : bag ? bag->list_names() : StringList()) {
        if (manifest::parse_bag_manifest_name(name)) paths.push_back(directory + name);
    }
    std::ranges::sort(paths);
    return paths;
}

/// A sidecar holds a bare digest, or a manifest's lines. If it has only one record, that may name the file as it was
/// called when the sidecar was written.
ExpectedDigest read_sidecar(const std::string& sidecar_path, const std::string& path, manifest::Algorithm algorithm) {
    const std::string text = os::open_regular_file(sidecar_path).read_text(0, max_line_bytes);
    std::vector<manifest::Record> records;
    if (auto record = manifest::parse_bare_digest(
            strip_bom(std::string_view(text).substr(0, text.find_last_not_of("\r\n") + 1)))) {
        records.push_back(std::move(*record));
    } else {
        const auto reject_line = [&](const std::string& cause, uint64_t line_number) {
            throw_error(ErrorKind::invalid_data, "{}:{}: {}", sidecar_path, line_number, cause);
        };
        manifest::read_manifest(
            sidecar_path, make_string_source(text),
            {[&](const manifest::Record& parsed, uint64_t /*line_number*/) { records.push_back(parsed); },
             reject_line});
    }
    const auto record =
        records.size() == 1 ? records.begin() : std::ranges::find(records, path, &manifest::Record::path);
    if (record == records.end() || record->algorithm != algorithm)
        throw_error(ErrorKind::invalid_data, "{} has no {} digest for the file", sidecar_path, to_string(algorithm));
    return {algorithm, record->digest, sidecar_path};
}

std::optional<ExpectedDigest> find_in_sidecars(const std::string& path) {
    using enum manifest::Algorithm;
    for (const manifest::Algorithm algorithm : {sha512, sha256, sha1, md5}) {
        const std::string sidecar_path = fmt::format("{}.{}", path, to_string(algorithm));
        if (os::get_path_status(sidecar_path)) return read_sidecar(sidecar_path, path, algorithm);
    }
    return std::nullopt;
}

}  // namespace

DigestFinder::DigestFinder(const StringList& manifest_paths)
    : manifest_paths_(std::from_range, manifest_paths | std::views::transform(manifest::normalize_path)) {}

const DigestTable& DigestFinder::refresh_table(CachedTable& cached, const std::function<StringList()>& list_manifests) {
    const auto now = std::chrono::steady_clock::now();
    // A long manifest with a malformed last line must not be parsed again for every file.
    const bool is_error_recent = !cached.error.empty() && now < cached.failed_at + recheck_interval;
    if (!is_error_recent && (cached.checked_generation != generation_ || !cached.table)) {
        try {
            cached.checked_generation = generation_;
            const StringList paths = list_manifests();
            if (!cached.table || !cached.table->is_current(paths)) {
                cached.table.reset();
                cached.table = std::make_unique<DigestTable>(paths);
                cached_record_count_ += &cached == &given_table_ ? 0 : cached.table->size();
            }
            cached.error.clear();
        } catch (const Error& error) {
            cached = {.error = error.what(), .failed_at = std::chrono::steady_clock::now()};
        }
    }
    if (!cached.table) throw ManifestError(cached.error);
    return *cached.table;
}

std::optional<ExpectedDigest> DigestFinder::find_in_bag(const std::string& directory, const std::string& path) {
    const bool is_full = cached_record_count_ > max_cached_records || bag_tables_.size() > max_cached_directories;
    if (is_full && !bag_tables_.contains(directory)) {
        bag_tables_.clear();
        cached_record_count_ = 0;
    }
    return refresh_table(bag_tables_[directory], [&] { return list_bag_manifests(directory); }).find_digest(path);
}

std::optional<ExpectedDigest> DigestFinder::find_digest(const std::string& path) {
    if (const auto now = std::chrono::steady_clock::now(); now >= generation_started_at_ + recheck_interval) {
        generation_started_at_ = now;
        expire_cache();
    }
    if (auto digest = refresh_table(given_table_, [&] { return manifest_paths_; }).find_digest(path)) return digest;
    // A payload file is below a bag's data/, and a tag file is usually in the bag's own directory.
    for (size_t offset = path.rfind("/data/"); offset != std::string::npos;
         offset = offset == 0 ? std::string::npos : path.rfind("/data/", offset - 1)) {
        if (auto digest = find_in_bag(path.substr(0, offset + 1), path)) return digest;
    }
    if (auto digest = find_in_bag(path.substr(0, path.rfind('/') + 1), path)) return digest;
    return find_in_sidecars(path);
}

}  // namespace ctq::checksum
