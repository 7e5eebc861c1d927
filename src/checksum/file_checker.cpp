#include "checksum/file_checker.hpp"

#include <boost/algorithm/hex.hpp>

#include "manifest/reader.hpp"
#include "os/regular_file.hpp"

namespace ctq::checksum {
namespace {

/// Names the outermost missing directory, because a lost directory or mount explains many missing files.
std::string describe_missing_file(const std::string& path) {
    for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
        const auto status = os::get_path_status(path.substr(0, end));
        if (!status || !status->is_directory()) return fmt::format("the directory {} is missing", path.substr(0, end));
    }
    return "the file is missing";
}

}  // namespace

std::string FileChecker::compute_digest(const os::File& file, manifest::Algorithm algorithm, uint64_t& size_bytes) {
    const auto require_success = [&](int result) {
        if (result != 1)
            throw_error(ErrorKind::io, "cannot compute the {} digest of {}: libcrypto has failed", to_string(algorithm),
                        file.path());
    };
    std::shared_ptr<EVP_MD>& implementation = implementations_[algorithm];
    if (!implementation)
        implementation.reset(EVP_MD_fetch(nullptr, std::string(to_string(algorithm)).c_str(), nullptr), EVP_MD_free);
    require_success(implementation && context_ ? EVP_DigestInit_ex(context_.get(), implementation.get(), nullptr) : 0);
    size_bytes = 0;
    while (const size_t byte_count = file.read(buffer_.bytes)) {
        require_success(EVP_DigestUpdate(context_.get(), buffer_.bytes.data(), byte_count));
        size_bytes += byte_count;
    }
    std::string digest(manifest::get_digest_bytes(algorithm), '\0');
    require_success(EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr));
    return digest;
}

Answer FileChecker::compare_digests(const std::string& path) {
    const os::File file = os::open_regular_file(path);
    std::optional<ExpectedDigest> expected = finder_.find_digest(path);
    uint64_t size_bytes = 0;
    std::string digest = expected ? compute_digest(file, expected->algorithm, size_bytes) : "";
    if (!expected || digest != expected->digest) {
        // The manifest may have been updated together with the file, since it was last checked for changes.
        const std::optional<ExpectedDigest> cached = std::exchange(expected, std::nullopt);
        finder_.expire_cache();
        expected = finder_.find_digest(path);
        if (!expected)
            return {AnswerCode::failure,
                    "no digest is recorded for the file in a given manifest, an enclosing bag or a sidecar"};
        if (!cached || cached->algorithm != expected->algorithm) {
            file.rewind();
            digest = compute_digest(file, expected->algorithm, size_bytes);
        }
    }
    const std::string evidence = fmt::format("{} {} ({} bytes)", to_string(expected->algorithm),
                                             boost::algorithm::hex_lower(digest), size_bytes);
    if (expected->is_contradicted)
        return {AnswerCode::failure,
                fmt::format("different digests are recorded for the file, the first in {}; it has {}", expected->source,
                            evidence)};
    if (digest == expected->digest) return {AnswerCode::match, evidence};
    return {AnswerCode::failure, fmt::format("mismatch: the file has {}, but {} has {}", evidence, expected->source,
                                             boost::algorithm::hex_lower(expected->digest))};
}

Answer FileChecker::check_file(const std::string& name) {
    try {
        const std::string path = manifest::normalize_path(name);
        try {
            return compare_digests(path);
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::not_found) throw;
            return {AnswerCode::failure, describe_missing_file(path)};
        }
    } catch (const ManifestError& error) {
        return {AnswerCode::later, error.what()};
    } catch (const Error& error) {
        return {error.kind() == ErrorKind::invalid_data ? AnswerCode::failure : AnswerCode::read_error, error.what()};
    } catch (const std::system_error& error) {
        return {AnswerCode::read_error, error.what()};
    }
}

}  // namespace ctq::checksum
