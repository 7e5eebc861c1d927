#include <fmt/ranges.h>

#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/replace.hpp>

#include "history/event.hpp"
#include "manual/manual.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

std::string join_option_names(const std::vector<OptionDescription>& options, bool takes_value) {
    StringList names;
    for (const OptionDescription& option : options) {
        if (option.value_name.empty() != takes_value)
            names.insert(names.end(), option.names.begin(), option.names.end());
    }
    return fmt::format("{}", fmt::join(names, " "));
}

}  // namespace

std::string expand_completion_template(std::string script) {
    StringList cases;
    const auto add_case = [&](const CommandSpec& spec) {
        const auto options = describe_command_options(spec);
        cases.push_back(fmt::format("{}) flags='{}' value_options='{}' ;;", spec.name,
                                    join_option_names(options, false), join_option_names(options, true)));
    };
    StringList names;
    for (const CommandSpec* spec : get_command_specs()) {
        names.emplace_back(spec->name);
        add_case(*spec);
    }
    add_case(worker_spec);
    boost::replace_all(script, "# @commands@", boost::join(cases, "\n        "));
    boost::replace_all(script, "@names@", boost::join(names, " "));
    boost::replace_all(script, "@outcomes@", fmt::format("{}", fmt::join(outcome_names, " ")));
    boost::replace_all(script, "@common_flags@", join_option_names(describe_common_options(), false));
    boost::replace_all(script, "@common_value_options@", join_option_names(describe_common_options(), true));
    return script;
}

}  // namespace ctq::cli
