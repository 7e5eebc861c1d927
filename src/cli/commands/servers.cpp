#include "cli/command.hpp"
#include "coordination/server_health.hpp"
#include "report/json_writer.hpp"
#include "report/table.hpp"
#include "util/duration.hpp"

namespace ctq::cli {
namespace {

struct SlotRow {
    std::string_view state;
    std::optional<Time> since;
    std::string reason;
};

std::vector<SlotRow> make_slot_rows(const std::string& server, size_t slot_count, const ServerHealthSnapshot& health) {
    const auto [outage, used_slots] = health.get_server_state(server);
    std::vector<SlotRow> rows(std::max(slot_count, used_slots.size()),
                              outage ? SlotRow{"unavailable", outage->since, outage->reason} : SlotRow{"available"});
    for (size_t i = 0; i < used_slots.size(); ++i)
        rows[i] = {"in use", used_slots[i].acquired_at, used_slots[i].description};
    return rows;
}

class ServersCommand final : public Command {
public:
    void declare_options(Options& options) override {
        options.add_flag("--json", as_json_, "One JSON object for each slot.");
    }

    ExitCode run(Context& context, const Arguments& arguments) override {
        arguments.expect_operand_count(0, 0, "nothing more");
        const ServerHealthSnapshot health = ServerHealth(context.get_store()).read_snapshot();
        const Time now = context.get_store().now();
        report::JsonWriter json(context.output.make_sink());
        std::vector<StringList> rows{{"SERVER", "SLOT", "STATE", "FOR", "WHY"}};
        for (const auto& server : context.config().servers) {
            size_t slot_number = 0;
            for (const SlotRow& slot : make_slot_rows(server.first, server.second.slots, health)) {
                rows.push_back({server.first, std::to_string(++slot_number), std::string(slot.state),
                                slot.since ? format_duration(now - *slot.since) : "", slot.reason});
                if (!as_json_) continue;
                json.write_line([&] {
                    json.write_field("server", server.first);
                    json.write_field("slot", slot_number);
                    json.write_field("state", slot.state);
                    json.write_field("since", slot.since);
                    json.write_field("reason", slot.reason);
                });
            }
        }
        if (rows.size() == 1) context.print_info("the configuration has no [servers.NAME]");
        if (rows.size() > 1 && !as_json_) context.output.write(report::format_table(rows, "lrlll"));
        return ExitCode::ok;
    }

private:
    bool as_json_ = false;
};

}  // namespace

constexpr CommandSpec servers_spec{
    "servers",
    "Show the slots of the configured servers.",
    "ctq servers [--json]",
    "A slot is available, in use or unavailable, as last reported by the workers. This connects to no server.",
    "ctq servers",
    make_command<ServersCommand>,
};

}  // namespace ctq::cli
