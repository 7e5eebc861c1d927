#pragma once

#include <openssl/evp.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "checksum/digest_finder.hpp"
#include "util/lines.hpp"

namespace ctq::checksum {

/// The codes of an answer. The worker reads them as a command's exit codes.
enum class AnswerCode {
    match = 0,
    failure = 1,     ///< a mismatch, a missing file, or no recorded digest
    read_error = 2,  ///< the worker retries it
    later = 75,      ///< a manifest cannot be read; the worker retries it without using an attempt
};

struct Answer {
    AnswerCode code = AnswerCode::match;
    std::string message;
};

/// Compares files with their recorded digests. It only reads, and its memory does not grow with a file's size.
class FileChecker {
public:
    explicit FileChecker(const StringList& manifest_paths) : finder_(manifest_paths) {}

    Answer check_file(const std::string& name);

private:
    Answer compare_digests(const std::string& path);
    /// Returns the digest's bytes, and sets `size_bytes` to the number of bytes that were read.
    std::string compute_digest(const os::File& file, manifest::Algorithm algorithm, uint64_t& size_bytes);

    DigestFinder finder_;
    ReadBuffer<size_t{64} * 1024> buffer_{};
    std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
    /// Fetching an implementation takes longer than hashing a small file.
    std::map<manifest::Algorithm, std::shared_ptr<EVP_MD>> implementations_;
};

}  // namespace ctq::checksum
