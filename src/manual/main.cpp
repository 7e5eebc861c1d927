// Prints a manual page, a reference page for docs/ or a completion script, generated from the same descriptions as
// --help.

#include <boost/algorithm/string/replace.hpp>
#include <map>

#include "manual/manual.hpp"
#include "os/file.hpp"

namespace {

std::string generate_completion_script(const std::string& template_name) {
    const auto read_template = [](const std::string& file_name) {
        return ctq::os::File::open_input(CTQ_SHELL_DIRECTORY "/" + file_name).read_text();
    };
    return ctq::cli::expand_completion_template(
        boost::replace_all_copy(read_template(template_name), "# @parser@\n", read_template("parse_arguments.sh")));
}

}  // namespace

int main(int argc, char** argv) {
    using namespace ctq::cli;
    const std::map<std::string_view, std::function<std::string()>> documents{
        {"ctq.1", [] { return format_ctq_page(Markup::roff); }},
        {"ctq-worker.1", [] { return format_worker_page(Markup::roff); }},
        {"ctq-checksum.1", [] { return format_checksum_page(Markup::roff); }},
        {"ctq.toml.5", [] { return format_configuration_page(Markup::roff); }},
        {"commands.md",
         [] {
             return format_ctq_page(Markup::markdown) + "\n" + format_worker_page(Markup::markdown) + "\n" +
                    format_checksum_page(Markup::markdown);
         }},
        {"configuration.md", [] { return format_configuration_page(Markup::markdown); }},
        {"ctq.bash", [] { return generate_completion_script("complete.bash"); }},
        {"_ctq", [] { return generate_completion_script("complete.zsh"); }},
    };
    const auto document = argc == 2 ? documents.find(argv[1]) : documents.end();
    if (document == documents.end()) return static_cast<int>(ctq::cli::ExitCode::usage);
    std::fputs(document->second().c_str(), stdout);
    return std::fflush(stdout);
}
