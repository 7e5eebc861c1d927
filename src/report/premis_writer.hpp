#pragma once

#include <set>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "ctq/bytes.hpp"
#include "ctq/event.hpp"
#include "os/output_queue.hpp"
#include "util/string_hash_map.hpp"

namespace ctq::report {

/// Writes a PREMIS 3.0 document. The schema requires all objects before all events, so objects are written as they are
/// first seen, and events are spooled to a temporary file. Memory grows only with the distinct objects and agents.
class PremisWriter {
public:
    PremisWriter(const Config& config, Sink sink);

    /// Ignores an event that is not work on an object, such as a duplicate or a cancel.
    void add_event(std::string_view queue, const Event& event);
    /// Completes the document. The schema requires an object, so if there is none, `queues` are written as objects.
    void finish_document(const StringList& queues);

private:
    struct Agent {
        std::string_view identifier_type;
        std::string identifier;
        std::string name;
        std::string_view type;

        auto operator<=>(const Agent&) const = default;
    };

    void write_object(std::string_view identifier_type, std::string_view identifier);
    std::string_view get_event_type(std::string_view task) const;
    std::string format_event(std::string_view queue, const Event& event, std::string_view task);
    /// Remembers `agent`, and returns the element that links an event to it.
    std::string link_agent(Agent agent, std::string_view role);

    const Config& config_;
    Sink sink_;
    StringHashMap objects_;
    std::set<Agent> agents_;
    os::OutputBuffer events_;
};

}  // namespace ctq::report
