#include "worker/command_line.hpp"

#include <doctest/doctest.h>

#include "entry/escape.hpp"

using namespace ctq;
using namespace ctq::worker;

namespace {

StringList expand_for_object(const StringList& command, const std::string& object) {
    const std::string line = "ana|7|t|" + object;
    const Job job(Entry(line), {}, 0);
    return CommandLine(command).expand_arguments({"q", 3}, {&job, 1});
}

std::string validate_entry(const StringList& command, const std::string& line) {
    return CommandLine(command).validate_job({Entry(line), {}, 0}).error_or("");
}

}  // namespace

TEST_CASE("validate_syntax rejects a placeholder in a script, for any option spelling or wrapper") {
    for (const StringList& argv : std::vector<StringList>{
             {"sh", "-c", "cat {object}"},
             {"sh", "-c", "${object}"},
             {"sh", "-c", "--", "./{object}"},
             {"sh", "-ce", "{object}"},
             {"/bin/bash", "-ec", "{object}"},
             {"bash", "-o", "pipefail", "-c", "-x", "./{object}"},
             {"bash", "--norc", "-euo", "pipefail", "-c", "{stem}"},
             {"env", "A=1", "nice", "-n", "5", "timeout", "1h", "/usr/bin/dash", "-c", "./{object}"},
             {"busybox", "sh", "-c", "{user}"},
             {"sudo", "-u", "dspace", "sh", "-c", "{object}"},
             {"sudo", "-u", "dspace", "-i", "cat", "{object}"},
             {"su", "dspace", "-c", "./{object}"},
             {"su", "--command=./{object}"},
             {"runuser", "-l", "dspace", "--comm", "{object}"},
             {"ssh", "node1", "cat", "{object}"},
             {"timeout", "5", "ssh", "-p", "22", "node1", "/archive/{object}"},
             {"python3.11", "-Bc", "{object}"},
             {"perl", "-ne", "{object}"},
             {"perl", "-e{object}"},
             {"node", "--eval={object}"},
             {"awk", "-F", ":", "/{object}/", "list"},
             {"sed", "s/a/{object}/", "list"},
             {"sed", "-n", "-e", "/{object}/p", "list"},
             {"env", "-S", "{object}"},
             {"flock", "lock", "-c", "./{object}"},
             {"sh", "-c", "\"$@\"", "sh", "ssh", "node1", "{object}"}}) {
        CHECK_MESSAGE(CommandLine(argv).validate_syntax(false).error_or("").contains("as code"),
                      format_shell_command(argv));
    }
}

TEST_CASE("validate_syntax rejects code-like arguments of an unknown program") {
    for (const char* argument : {"cat {object}", "true;{object}", "/bin/cat {object}", "/bin/cat /a/{object}",
                                 "/a/{object}|wc", "/a/$({object})", "http://h/{object} | sh"}) {
        CHECK_MESSAGE(CommandLine({"tool", argument}).validate_syntax(false).error_or("").contains("as code"),
                      argument);
    }
    CHECK(CommandLine({"./{task}"}).validate_syntax(false).error_or("").contains("program's name"));
    CHECK(CommandLine({"tool", "--{task}"}).validate_syntax(false).error_or("").contains("option"));
}

TEST_CASE("validate_syntax accepts paths, URLs and the arguments of a script") {
    for (const StringList& argv : std::vector<StringList>{{"sh", "-c", "cat \"$1\" > ${TASK}", "sh", "{object}"},
                                                          {"sh", "-c", "echo {slot} ${stem}", "sh", "-c", "{object}"},
                                                          {"sh", "job.sh", "-c", "{object}"},
                                                          {"wc", "-c", "/srv/Special Collections/{object}"},
                                                          {"tool", "--in=/srv/R&D (old)/{object}"},
                                                          {"rsync", "{object}", "host:/My Files/{stem}"},
                                                          {"curl", "-w", "%{http_code}", "http://h/a?id={object}&f=1"},
                                                          {"awk", "-v", "id={object}", "{print $1}", "/a/{object}.txt"},
                                                          {"python3", "-c", "print(1)", "{object}"},
                                                          {"sed", "-i", "s/a/b/", "{object}"},
                                                          {"sudo", "-u", "dspace", "cp", "-i", "{object}", "."},
                                                          {"cp", "-t", "/srv/watch", "{object}"},
                                                          {"env", "ID={object}", "tool"}}) {
        CHECK_MESSAGE(CommandLine(argv).validate_syntax(true).has_value(), format_shell_command(argv));
    }
}

TEST_CASE("{} expands to the object, except in a script or if {object} is present") {
    CHECK(expand_for_object({"cp", "{}", "{}.bak", "{stem}"}, "a.b") == StringList{"cp", "a.b", "a.b.bak", "a"});
    CHECK(expand_for_object({"find", "{object}", "-exec", "rm", "{}", "+"}, "a") ==
          StringList{"find", "a", "-exec", "rm", "{}", "+"});
    CHECK(expand_for_object({"sh", "-c", "find -exec rm {} +", "sh", "{}"}, "a") ==
          StringList{"sh", "-c", "find -exec rm {} +", "sh", "a"});
    CHECK_FALSE(CommandLine({"sh", "-c", "echo {}", "{slot}"}).has_placeholder());
}

TEST_CASE("dirname, basename and stem expand to components of the object's path") {
    const StringList command{"x", "{dirname}", "{basename}", "{stem}", "{slot}"};
    CHECK(expand_for_object(command, "/a/b.c/d.tar.gz") == StringList{"x", "/a/b.c", "d.tar.gz", "d.tar", "3"});
    CHECK(expand_for_object(command, ".profile") == StringList{"x", ".", ".profile", ".profile", "3"});
    CHECK(expand_for_object(command, "/box//") == StringList{"x", "/", "box", "box", "3"});
    CHECK(expand_for_object(command, escape_object("a|b/c\n.d")) == StringList{"x", "a|b", "c\n.d", "c\n", "3"});
}

TEST_CASE("an unknown placeholder is an error, and double braces are literal") {
    CHECK(CommandLine({"cp", "{objcet}"}).validate_syntax(false).error_or("").contains("did you mean {object}?"));
    CHECK(CommandLine({"cp", "{object}", "{filename}.txt"})
              .validate_syntax(false)
              .error_or("")
              .contains("write {{filename}}"));
    CHECK(CommandLine({"cp", "{}", "{/.}"}).validate_syntax(false).error_or("").contains("unknown placeholder"));
    CHECK(expand_for_object({"x", "{{print}}", "{{object}}", "a{2}", "}{", "{a,b}", "{{.Name}}"}, "a") ==
          StringList{"x", "{print}", "{object}", "a{2}", "}{", "{a,b}", "{{.Name}}"});
}

TEST_CASE("validate_job rejects path traversal and values that would be parsed as options") {
    CHECK(validate_entry({"rm", "/archive/{object}"}, "u|1|t|a/../../b").contains("'..'"));
    CHECK(validate_entry({"rm", "--in=out/x-{dirname}/y"}, "u|1|t|a/../../b/c").contains("'..'"));
    CHECK(validate_entry({"rm", "/home/{user}/{object}"}, "..|1|t|a").contains("'..'"));
    CHECK(validate_entry({"rm", "{basename}"}, "u|1|t|a/-rf").contains("option"));
    CHECK(validate_entry({"rm", "{object}"}, "u|1|t|" + escape_object("-rf")).contains("option"));
    CHECK(validate_entry({"rm", "./{object}"}, "u|1|t|" + escape_object("-rf")) == "");
    CHECK(validate_entry({"rm", "/archive/{object}"}, "u|1|t|a..b/..c") == "");
    CHECK(validate_entry({"rm", "{object}"}, "u|1|t|../a") == "");
}

TEST_CASE("expand_arguments repeats the object's argument for each job of a batch") {
    const std::vector<Job> jobs{{Entry("u|1|t|a"), {}, 0}, {Entry("u|1|t|{task}"), {}, 1}};
    CHECK(CommandLine({"cp", "/in/{object}", "{queue}-{task}"}).expand_arguments({"q"}, jobs) ==
          StringList{"cp", "/in/a", "/in/{task}", "q-t"});
}
