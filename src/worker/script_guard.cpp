#include "worker/script_guard.hpp"

#include <algorithm>
#include <cctype>

namespace ctq::worker {
namespace {

/// How a program receives a script on its command line.
enum class ScriptSyntax {
    shell,                 ///< the first operand, if the option -c is given
    option,                ///< the value of an option
    program,               ///< the value of an option, or else the first operand, as for awk
    all_operands,          ///< all operands, which it joins and passes to a shell
    operands_with_option,  ///< all operands, if one of the script options is given
};

struct Interpreter {
    /// Program names, each enclosed in spaces. A version suffix is ignored when matching.
    std::string_view names;
    ScriptSyntax syntax;
    /// The options that introduce a script: the short ones as letters, and the long ones each enclosed in spaces.
    std::string_view script_options;
    std::string_view long_script_options;
    /// The letters of other options that take a value.
    std::string_view value_options;
};

constexpr Interpreter interpreters[] = {
    {" sh ash bash rbash dash ksh mksh pdksh oksh posh zsh yash csh tcsh ", ScriptSyntax::shell, "c", "", "oO"},
    {" fish nu su runuser flock script psql ", ScriptSyntax::option, "cC",
     " --command --session-command --init-command "},
    {" python pypy ipython expect guile ", ScriptSyntax::option, "c"},
    {" perl ruby lua luajit Rscript R julia groovy mysql mariadb ", ScriptSyntax::option, "eE", " --eval --execute "},
    {" node nodejs bun ", ScriptSyntax::option, "ep", " --eval --print "},
    {" php ", ScriptSyntax::option, "rBRE"},
    {" env ", ScriptSyntax::option, "S", " --split-string "},
    {" awk gawk mawk nawk ", ScriptSyntax::program, "e", " --source ", "vFf"},
    {" sed ", ScriptSyntax::program, "e", " --expression ", "f"},
    {" ssh rsh sg watch parallel eval pwsh ", ScriptSyntax::all_operands},
    {" sudo ", ScriptSyntax::operands_with_option, "si", " --shell --login ", "ugChpDRTU"},
};

/// Returns the interpreter that `argument` names, or null. `is_program_name` is true for `argv[0]`.
const Interpreter* find_interpreter(std::string_view argument, bool is_program_name) {
    const size_t slash_index = argument.rfind('/');
    // After `argv[0]`, a path outside a bin directory is more likely a data directory with such a name.
    if (!is_program_name && slash_index != std::string_view::npos && !argument.substr(0, slash_index).ends_with("bin"))
        return nullptr;
    std::string_view name = argument.substr(slash_index + 1);
    name = name.substr(0, name.find_last_not_of("0123456789.-") + 1);
    const std::string padded_name = " " + std::string(name) + " ";
    const auto* match =
        std::find_if(std::begin(interpreters), std::end(interpreters),
                     [&](const Interpreter& interpreter) { return interpreter.names.contains(padded_name); });
    return name.empty() || match == std::end(interpreters) ? nullptr : match;
}

/// One argument of an interpreter, parsed as an option.
struct ParsedOption {
    bool is_option = false;
    bool introduces_script = false;
    /// The option's value is the next argument.
    bool has_separate_value = false;
};

ParsedOption parse_option(const Interpreter& interpreter, const std::string& argument) {
    if (argument.size() < 2 ||
        (argument[0] != '-' && !(argument[0] == '+' && interpreter.syntax == ScriptSyntax::shell)))
        return {argument == "-"};
    if (argument.starts_with("--")) {
        // Long options may be abbreviated, so a prefix matches.
        const std::string name = argument.substr(0, argument.find('='));
        const bool introduces_script = name.size() > 2 && interpreter.long_script_options.contains(" " + name);
        return {
            true, introduces_script,
            name == argument && (introduces_script || name == "--rcfile" || name == "--init-file" || name == "--user")};
    }
    const bool introduces_script =
        argument.find_first_of(interpreter.script_options) <
        argument.find_first_of(interpreter.syntax == ScriptSyntax::shell ? "" : interpreter.value_options);
    const std::string_view last_letter = std::string_view(argument).substr(argument.size() - 1);
    if (interpreter.syntax == ScriptSyntax::shell)
        return {true, introduces_script, argument.find_first_of(interpreter.value_options) != std::string::npos};
    return {
        true, introduces_script,
        interpreter.value_options.contains(last_letter) || (interpreter.syntax != ScriptSyntax::operands_with_option &&
                                                            interpreter.script_options.contains(last_letter))};
}

/// Sets `is_script` for the scripts among the arguments of `interpreter`, which begin at `first_index`. Returns the
/// index of the argument that a shell uses as `$0`, which names no program, or 0 if there is none.
size_t mark_scripts(const Interpreter& interpreter, const StringList& argv, size_t first_index,
                    std::vector<bool>& is_script) {
    bool has_code = interpreter.syntax == ScriptSyntax::all_operands;
    bool has_script_file = false;
    size_t index = first_index;
    for (; index < argv.size() && interpreter.syntax != ScriptSyntax::all_operands; ++index) {
        const ParsedOption option = parse_option(interpreter, argv[index]);
        // With `ScriptSyntax::option`, options may follow operands, as in `su dspace -c CODE`.
        if (!option.is_option && interpreter.syntax != ScriptSyntax::option) break;
        has_code |= option.introduces_script;
        has_script_file |= argv[index] == "-f" || argv[index].starts_with("--file");
        if (option.introduces_script || interpreter.syntax == ScriptSyntax::shell) is_script[index] = true;
        if (!option.has_separate_value || index + 1 == argv.size()) continue;
        ++index;
        if (argv[index] == "--" && index + 1 < argv.size()) ++index;
        if (option.introduces_script) is_script[index] = true;
    }
    if (index == argv.size()) return 0;
    if (interpreter.syntax == ScriptSyntax::program && !has_code && !has_script_file) is_script[index] = true;
    if (interpreter.syntax == ScriptSyntax::program || !has_code) return 0;
    if (interpreter.syntax != ScriptSyntax::shell) {
        std::fill(is_script.begin() + static_cast<ptrdiff_t>(index), is_script.end(), true);
        return 0;
    }
    is_script[index] = true;
    return index + 1;
}

bool is_url(std::string_view text) {
    const std::string_view scheme = text.substr(0, text.find("://"));
    return scheme.size() < text.size() && !scheme.empty() &&
           std::ranges::all_of(scheme, [](unsigned char c) { return std::isalnum(c) != 0 || c == '+'; });
}

}  // namespace

std::vector<bool> find_script_arguments(const StringList& argv) {
    std::vector<bool> is_script(argv.size());
    size_t script_name_index = 0;
    for (size_t index = 0; index < argv.size(); ++index) {
        const Interpreter* interpreter = find_interpreter(argv[index], index == 0);
        if (interpreter != nullptr && (index == 0 || index != script_name_index))
            script_name_index = mark_scripts(*interpreter, argv, index + 1, is_script);
    }
    return is_script;
}

bool is_code_like(std::string_view argument) {
    const auto contains_any = [&](std::string_view characters) {
        return argument.find_first_of(characters) != std::string_view::npos;
    };
    if (!contains_any(" \t\n;&|<>()$`")) return false;
    // Skip a prefix before the path, such as `--output=` or `file=@`.
    const size_t path_index = argument.find_first_of("/ \t\n;&|<>()$`");
    const size_t prefix_length = is_url(argument) ? 0 : argument.substr(0, path_index).find_last_of("=@") + 1;
    argument.remove_prefix(prefix_length);
    if (contains_any("\t\n|<>$`\"")) return true;
    if (is_url(argument)) return contains_any(" ");

    const bool is_path = argument.starts_with('/') || argument.starts_with("./") || argument.starts_with("../") ||
                         argument.substr(0, argument.find('/') + 1).contains(":/");
    // A space followed by a placeholder, a path, a quote or an option indicates a command line.
    const auto has_token_with_prefix = [&](std::string_view prefix) {
        return argument.contains(" " + std::string(prefix));
    };
    const bool has_arguments = has_token_with_prefix("{}") || has_token_with_prefix("/") ||
                               has_token_with_prefix("./") || has_token_with_prefix("../") ||
                               has_token_with_prefix("'") ||
                               (has_token_with_prefix("-") && !has_token_with_prefix("- "));
    return !is_path || contains_any(";") || argument.contains("&&") || argument.contains("&{}") || has_arguments;
}

}  // namespace ctq::worker
