#include "config/event_types.hpp"

#include <algorithm>
#include <utility>

namespace ctq {

std::span<const std::string_view> get_event_types() {
    static constexpr std::string_view event_types[] = {"accession",
                                                       "appraisal",
                                                       "capture",
                                                       "compiling",
                                                       "compression",
                                                       "creation",
                                                       "deaccession",
                                                       "decompression",
                                                       "decryption",
                                                       "deletion",
                                                       "digital signature generation",
                                                       "digital signature validation",
                                                       "displaying",
                                                       "dissemination",
                                                       "encryption",
                                                       "execution",
                                                       "exporting",
                                                       "extraction",
                                                       "filename change",
                                                       "fixity check",
                                                       "forensic feature analysis",
                                                       "format identification",
                                                       "imaging",
                                                       "information package creation",
                                                       "information package merging",
                                                       "information package splitting",
                                                       "ingestion",
                                                       "ingestion end",
                                                       "ingestion start",
                                                       "interpreting",
                                                       "message digest calculation",
                                                       "metadata extraction",
                                                       "metadata modification",
                                                       "migration",
                                                       "modification",
                                                       "normalization",
                                                       "packing",
                                                       "policy assignment",
                                                       "printing",
                                                       "quarantine",
                                                       "recovery",
                                                       "redaction",
                                                       "refreshment",
                                                       "rendering",
                                                       "replication",
                                                       "transfer",
                                                       "unpacking",
                                                       "unquarantine",
                                                       "validation",
                                                       "virus check"};
    return event_types;
}

std::string_view get_default_event_type(std::string_view task) {
    using TaskAndType = std::pair<std::string_view, std::string_view>;
    static constexpr TaskAndType defaults[] = {
        {"fixity", "fixity check"},
        {"checksum", "fixity check"},
        {"vscan", "virus check"},
        // DSpace's replication suite.
        {"transmitaip", "replication"},
        {"transmitsingleaip", "replication"},
        {"transmitmanifest", "replication"},
        {"auditaip", "fixity check"},
        {"auditmanifest", "fixity check"},
        {"verifyaip", "validation"},
        {"verifymanifest", "validation"},
        {"fetchaip", "transfer"},
        {"fetchmanifest", "transfer"},
        {"removeaip", "deletion"},
        {"removemanifest", "deletion"},
        {"restorefromaip", "recovery"},
        {"restorekeepexisting", "recovery"},
        {"restoresinglefromaip", "recovery"},
        {"replacewithaip", "recovery"},
        {"replacesinglewithaip", "recovery"},
    };
    const auto* match = std::ranges::find(defaults, task, &TaskAndType::first);
    return match == std::end(defaults) ? "execution" : match->second;
}

}  // namespace ctq
