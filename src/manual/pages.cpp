#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>

#include "checksum/manual.hpp"
#include "manual/manual.hpp"
#include "util/text.hpp"

namespace ctq::cli {
namespace {

using DefinitionList = std::vector<std::pair<std::string, std::string>>;

/// Builds a manual page in roff or Markdown.
class ManualPage {
public:
    ManualPage(Markup markup, std::string_view name, int section, std::string_view summary)
        : is_roff_(markup == Markup::roff) {
        text = is_roff_ ? fmt::format(".TH {} {} 2027-01-04 \"ctq {}\"\n.nh\n.SH NAME\n{} \\- {}\n",
                                      boost::to_upper_copy(std::string(name)), section, CTQ_VERSION, name, summary)
                        : fmt::format("# {}: {}\n", name, summary);
    }

    void add_heading(std::string_view title) {
        text += is_roff_ ? fmt::format(".SH {}\n", title.starts_with('[') ? std::string(title)
                                                                          : boost::to_upper_copy(std::string(title)))
                         : fmt::format("\n## {}\n", title);
    }

    void add_paragraphs(std::string_view lines) {
        for (const std::string& line : split(lines, '\n'))
            text += get_paragraph_start() + escape_markup(wrap_text(line, is_roff_ ? 76 : 118, 0)) + "\n";
    }

    void add_code_block(std::string_view lines) {
        text +=
            get_paragraph_start() + (is_roff_ ? fmt::format(".nf\n{}.fi\n", escape_markup(indent_lines(lines, "  ")))
                                              : fmt::format("```\n{}\n```\n", lines));
    }

    void add_definitions(std::string_view term_heading, const DefinitionList& items) {
        if (!is_roff_ && !items.empty()) text += fmt::format("\n| {} | Meaning |\n|---|---|\n", term_heading);
        for (const auto& [term, description] : items) {
            text += is_roff_ ? fmt::format(".TP\n\\fB{}\\fR\n{}\n", escape_markup(term),
                                           escape_markup(wrap_text(description, 76, 0)))
                             : fmt::format("| `{}` | {} |\n", term,
                                           boost::replace_all_copy(escape_markup(description), "|", "\\|"));
        }
    }

    void add_options(const std::vector<OptionDescription>& options) {
        DefinitionList definitions;
        for (const OptionDescription& option : options) definitions.emplace_back(option.format_heading(), option.help);
        add_definitions("Option", definitions);
    }

    void add_command(const CommandSpec& spec) {
        add_code_block(spec.usage);
        add_paragraphs(fmt::format("{} {}", spec.summary, spec.details));
        add_options(describe_command_options(spec));
        add_paragraphs("Example:");
        add_code_block(spec.example);
    }

    std::string finish_page(std::string_view related_pages) {
        if (is_roff_) text += fmt::format(".SH SEE ALSO\n{}, and the pages in @docdir@.\n", related_pages);
        return text;
    }

    std::string text;

private:
    std::string get_paragraph_start() const {
        const bool follows_heading = text.compare(text.rfind('\n', text.size() - 2) + 1, 3, ".SH") == 0;
        return is_roff_ ? (follows_heading ? "" : ".PP\n") : "\n";
    }

    std::string escape_markup(std::string plain_text) const {
        if (!is_roff_) return boost::replace_all_copy(boost::replace_all_copy(plain_text, "\\", "\\\\"), "$", "\\$");
        for (const auto& [from, to] : {std::pair{"\\", "\\e"}, {"-", "\\-"}, {"'", "\\(aq"}, {"\n.", "\n\\&."}})
            boost::replace_all(plain_text, from, to);
        return plain_text;
    }

    bool is_roff_;
};

void add_common_sections(ManualPage& page) {
    page.add_heading("Common options");
    page.add_paragraphs(
        "Both programs take these, before or after the command. The XDG variables apply to the defaults.");
    page.add_options(describe_common_options());
    page.add_heading("Exit status");
    DefinitionList codes;
    for (const auto& [code, description] : get_exit_code_descriptions())
        codes.emplace_back(std::to_string(static_cast<int>(code)), description);
    page.add_definitions("Exit", codes);
}

}  // namespace

std::string format_ctq_page(Markup markup) {
    ManualPage page(markup, "ctq", 1, program_summary);
    page.add_heading("Synopsis");
    page.add_code_block("ctq COMMAND [options]");
    page.add_paragraphs(program_details);
    page.add_paragraphs(selection_details);
    DefinitionList summaries;
    for (const CommandSpec* spec : get_command_specs()) summaries.emplace_back(spec->name, spec->summary);
    page.add_definitions("Command", summaries);
    for (const CommandSpec* spec : get_command_specs()) {
        page.add_heading(fmt::format("ctq {}", spec->name));
        page.add_command(*spec);
    }
    add_common_sections(page);
    return page.finish_page("ctq\\-worker(1), ctq.toml(5)");
}

std::string format_worker_page(Markup markup) {
    ManualPage page(markup, "ctq-worker", 1, "run the tasks of ctq's queues");
    page.add_heading("Description");
    page.add_command(worker_spec);
    if (markup == Markup::roff) add_common_sections(page);
    return page.finish_page("ctq(1), ctq.toml(5)");
}

std::string format_checksum_page(Markup markup) {
    ManualPage page(markup, "ctq-checksum", 1, "check files against their recorded digests");
    page.add_heading("Description");
    page.add_code_block("ctq-worker QUEUE --persistent -- ctq-checksum [--manifest FILE]...");
    page.add_paragraphs(fmt::format("{} {}", checksum::manual_summary, checksum::manual_details));
    page.add_options({{{"--manifest"}, "FILE", checksum::manifest_option_help}});
    return page.finish_page("ctq(1), ctq-worker(1)");
}

std::string format_configuration_page(Markup markup) {
    ManualPage page(markup, "ctq.toml", 5, "the configuration of ctq and ctq-worker");
    page.add_heading("Description");
    page.add_paragraphs(
        "The configuration is a TOML file. You need one only to define tasks for the worker, or to change a default. "
        "ctq reads the first of these: the file that --config names, the file that $CTQ_CONFIG names, "
        "~/.config/ctq/ctq.toml, and /etc/ctq/ctq.toml. The XDG variables can move the last two. As the file names "
        "commands to run, ctq never loads one from the working directory or from the queue directory.\n"
        "Run ctq check after an edit. It prints every error with its line number. An unknown key or a value of the "
        "wrong type makes a command exit 78 before it touches any entry, and for the worker so does a local command "
        "that does not exist. An error in a [tasks], [servers] or [dspace] table stops the worker, and the commands "
        "that need a setting that the error may hide. The others print a warning and continue.\n"
        "A syntax error or an unknown key in a task's table may hide destructive or affects_others, which decide what "
        "is a duplicate. Then only enqueue, list, status, log, verify, tail, kill, pause, resume, barrier, delete, "
        "servers and check continue. An error in a server's table stops ctq servers.\n"
        "Durations are quoted strings, like \"500ms\", \"90s\", \"15m\", \"2h\", \"7d\", \"4w\" or \"10y\". A year is "
        "365.25 days.");
    std::span<const ConfigKey> keys = get_config_keys();
    while (!keys.empty()) {
        const std::string_view table = keys.front().table;
        DefinitionList items;
        for (; !keys.empty() && keys.front().table == table; keys = keys.subspan(1)) {
            items.emplace_back(fmt::format("{} = {}", keys.front().name, keys.front().example),
                               keys.front().description);
        }
        page.add_heading(table.empty() ? "Top level" : fmt::format("[{}]", table));
        page.add_definitions("Example", items);
    }
    return page.finish_page("ctq(1), ctq\\-worker(1)");
}

}  // namespace ctq::cli
