#pragma once

#include <string_view>

// The texts of `ctq-checksum --help` and of its manual page.

namespace ctq::checksum {

inline constexpr std::string_view manual_summary = "Compare files with their recorded digests, as a persistent task.";

inline constexpr std::string_view manual_details =
    "It reads a file's name from each line of standard input, and answers with CODE, the name and a message, separated "
    "by tabs. The expected digest comes from the given manifests, else from the enclosing BagIt bag, else from a "
    "sidecar: NAME.sha512, NAME.sha256, NAME.sha1 or NAME.md5. Of several digests, it checks the strongest.\n"
    "CODE is 0 for a match, and the message has the algorithm, the digest and the size. It is 1 for a mismatch, a "
    "missing file or directory, or a file with no recorded digest, and the worker records that as a failure. It is 2 "
    "for a read error, which the worker retries. It is 75 if a manifest cannot be read, and the worker then retries "
    "the entry without using an attempt.";

inline constexpr std::string_view manifest_option_help =
    "Take digests from this output of md5sum or a sha*sum program, BagIt manifest or hashdeep list. May be repeated.";

}  // namespace ctq::checksum
