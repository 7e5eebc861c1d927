#include "config/config.hpp"

#include <doctest/doctest.h>

#include "ctq/error.hpp"
#include "worker/tasks.hpp"

using namespace ctq;

namespace {

std::string get_config_error(const std::string& text) {
    try {
        const Config config = parse_config(text, "/etc/c.toml");
        config.check_usable();
        worker::build_task_table(config, {});
    } catch (const Error& error) {
        CHECK(error.kind() == ErrorKind::config);
        return error.what();
    }
    return "none";
}

}  // namespace

TEST_CASE("a configuration error names its line and its cause") {
    const std::vector<std::pair<std::string, std::string>> cases{
        {"timout = '1s'", ":3: unknown key 'timout'; did you mean 'timeout'?"},
        {"dir = '/x'", ":3: unknown key 'dir'; it belongs above"},
        {"retries = 3", ":3: unknown key 'retries'; the keys here are command, "},
        {"timeout = 30", ":3: 'timeout' must be in quotes"},
        {"timeout = '30 minutes'", ":3: 'timeout' must be an integer and a unit"},
        {"rate = '5 a second'", ":3: 'rate' must be a number of starts in a second, minute, hour or day, like 5/s"},
        {"[queues.q]\nwindow = '22-6'", ":4: 'window' must be two different times of day, like 22:00-06:00"},
        {"env = { CTQ_DIR = 'x' }", ":3: 'env' has 'CTQ_DIR'"},
        {"env = ['A=b']", ":3: 'env' must be a table"},
        {"cwd = '/no/such/directory'", ":2: tasks.t.cwd = '/no/such/directory' is not a directory"},
        {"cwd = ''", ":3: 'cwd' must not be empty"},
        {"persistent = true\nbatch = 2", ":2: cannot use batch = 2 with a persistent command"},
        {"attempts = 0", ":3: 'attempts' must be from 1 to 1000000, not 0"},
        {"keep_output = '2MiB'", ":3: 'keep_output' must be a number of bytes up to 1048576"},
        {"fail_codes = [\n1,\n256]",
         ":5: 'fail_codes' must be a list of exit codes, like [1, 2]; element 2 must be from 1"},
        {"fail_codes = [1, 2]\nskip_codes = [2]", ":4: 'skip_codes' contains 2, which is also in 'fail_codes'"},
        {"fail_codes = ['1']", ":3: 'fail_codes' must be a list"},
        {"servers = ['nod']\n[servers.node]\nssh = 'h'", ":3: 'servers' names 'nod'"},
        {"batch = 2", ":2: the command has no {object}"},
        {"[tasks.u]\ncommand = 'true'", ":4: 'command' must be a list"},
        {"[tasks.u]\ncommand = ['no such thing']", ":4: cannot find an executable file for 'no such thing'"},
        {"[tasks.u]\ncommand = ['sh', '-c', 'cat {object}']", ":4: the command has a placeholder in 'cat {object}'"},
        {"[dspace]\ncommand = ['true']", ":3: 'eperson' must be given"},
        {"[queues.'a/b']", ":3: 'a/b' is not a valid queue name"},
        {"oops", ":3: "},
    };
    for (const auto& test_case : cases) {
        const std::string message = get_config_error("[tasks.t]\ncommand = ['true']\n" + test_case.first + "\n");
        CHECK_MESSAGE(message.starts_with("/etc/c.toml" + test_case.second), message);
    }
    CHECK(get_config_error("").contains("nothing to run"));
    for (const std::string line_suffix : {"\n", "\r\n", " # half an hour\n"})
        CHECK(get_config_error("[tasks.t]\ncommand = ['true']\ntimeout=30m" + line_suffix)
                  .ends_with(R"(in quotes, like timeout = "30m")"));
}

TEST_CASE("parse_config accepts a BOM and CRLF, and resolves paths against the directory of the file") {
    const Config config = parse_config(
        "\xef\xbb\xbf"
        "dir = 'queues'\r\n[tasks.removeaip]\r\ndestructive = false\r\n[tasks.purge]\r\ndestructive = true",
        "/etc/c.toml");
    CHECK(config.dir == "/etc/queues");
    CHECK(config.effects.get_effects("put,purge").destructive);
    CHECK_FALSE(config.effects.get_effects("removeaip,purge").affects_others);
    CHECK_FALSE(config.effects.get_effects("removeaip").destructive);
}

TEST_CASE("a task without a command inherits from [dspace], and worker options override both") {
    const Config config = parse_config(
        "[dspace]\ncommand = ['true']\neperson = 'a'\nattempts = 2\ntimeout = '1h'\n[tasks.t]\nattempts = 3",
        "/etc/c.toml");
    const worker::TaskTable tasks = worker::build_task_table(config, {.overrides = {{"--timeout", "1s"}}});
    CHECK(tasks.find_task("t")->runner_kind == worker::Task::RunnerKind::dspace);
    CHECK(tasks.find_task("t")->max_attempts == 3);
    CHECK(tasks.find_task("other")->max_attempts == 2);
    CHECK(tasks.find_task("t")->max_batch_size == 200);
    CHECK(tasks.find_task("t")->timeout == 1s);
    CHECK(tasks.find_task("other")->timeout == 1s);
}

TEST_CASE("a task with a command inherits nothing from [dspace]") {
    const Config config = parse_config(
        "[tasks.t]\ncommand = ['true']\n[dspace]\ncommand = ['true']\neperson = 'a'\nattempts = 2", "/etc/c.toml");
    CHECK(config.tasks.at("t").max_attempts == 5);
    CHECK(config.tasks.at("t").max_batch_size == 1);
}

TEST_CASE("a worker option is validated by the rules of its setting") {
    CHECK(validate_override("--timeout", "0").has_value());
    CHECK(validate_override("--attempts", "010").has_value());
    CHECK(validate_override("--attempts", "0").error_or("") == "must be from 1 to 1000000, not 0");
    CHECK(validate_override("--batch", "many").error_or("") == "must be an integer, not 'many'");
    CHECK(validate_override("--rate", "5").error_or("").ends_with(", not '5'"));
}

TEST_CASE("an error message omits a string that may contain a password") {
    CHECK(get_config_error("[tasks.t]\ncommand = 'tool --password secret'").ends_with(", not a string"));
}

TEST_CASE("the example of every key is accepted") {
    std::string text;
    std::string_view table;
    for (const ConfigKey& key : get_config_keys()) {
        if (key.table != table)
            text += fmt::format("[{}]\n", key.table == "servers.NAME" ? "servers.node1" : key.table);
        table = key.table;
        text += fmt::format("{} = {}\n", key.name, key.example);
    }
    CHECK(parse_config(text, "/etc/c.toml").servers.at("node1").slots == 4);
}

TEST_CASE("an error in a task table preserves its effects and the other tables") {
    for (const std::string invalid_line : {"timout = 1", "command = ['true'", "command = \"true", "timeout = 5m"}) {
        const Config config = parse_config(
            "[tasks.purge]\naffects_others = true\n" + invalid_line + "\n\n[queues.q]\ncapacity = 7\n", "/c");
        CHECK_MESSAGE(config.task_errors.size() == 1, invalid_line);
        CHECK(config.effects.get_effects("purge").affects_others);
        CHECK(config.get_queue_config("q").capacity == 7);
    }
}

TEST_CASE("an error that may hide a task's effects makes them incomplete") {
    for (const char* text :
         {"[tasks.purge]\ntimeout = 30m\ndestructive = true", "[tasks.purge]\r\ncommand = ['a'\r\n[queues.q]\r\n",
          "[tasks.purge]\ndestructve = true", "[tasks.purge]\ndestructive = 'yes'", "[tasks.purge]\naffects_others = 1",
          "[[tasks.purge]]\ndestructive = true"}) {
        CAPTURE(text);
        const Config config = parse_config(text, "/c");
        CHECK_NOTHROW(config.check_usable());
        CHECK_THROWS_AS(config.check_complete(ConfigPart::task_effects), Error);
        CHECK(config.effects.get_effects("purge").destructive);
    }
    for (const char* text :
         {"[tasks.purge\ndestructive = true", "[tasks.'purge ']\ndestructive = true", "[[tasks]]",
          "[tasks]\npurge = {destructive = true, timeout = 30m}",
          "[servers.s]\nssh = 'h'\ntasks.purge]\ndestructive = true", "[servers.s]\nssh = 'h'\ndestructive = true",
          "[servers.s]\nssh = \'\'\'h\n[tasks.purge]\ndestructive = true"}) {
        CAPTURE(text);
        CHECK_THROWS_AS(parse_config(text, "/c").check_complete(ConfigPart::task_effects), Error);
    }
}

TEST_CASE("an error that cannot hide a task's effects leaves them complete") {
    for (const char* text : {"[tasks.t]\nattempts = 0", "[servers.s]\nssh = h\n[tasks.t]\ndestructive = true",
                             "[dspace]\neperson = a@b\ndir = '/x'"}) {
        CAPTURE(text);
        const Config config = parse_config(text, "/c");
        CHECK_FALSE(config.task_errors.empty());
        CHECK_NOTHROW(config.check_usable());
        CHECK_NOTHROW(config.check_complete(ConfigPart::task_effects));
    }
}

TEST_CASE("an error that could select the wrong store or queue settings is fatal") {
    for (const char* text : {"dri = '/x'", "dir = /x\n[tasks.t]", "[tasks.t]\ndir = '/x'", "[tasks.t]\n[queues.q\n",
                             "[queues.q]\ncapacity = 'x'", "[tasks.t]\nqueues.q]\ncapacity = 1",
                             "[tasks.t]\ntimeout = 5m\ndatabase = 'x'"}) {
        CHECK_THROWS_AS(parse_config(text, "/c").check_usable(), Error);
    }
}

TEST_CASE("a key with too many parts is rejected") {
    std::string key = "a";
    for (int part_count = 0; part_count < 200'000; ++part_count) key += ".a";
    CHECK_THROWS_AS(parse_config(key + " = 1", "/c"), Error);
}
